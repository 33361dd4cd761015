//! Putting an ask to the editor's user.

use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, PermissionOptionKind};
use cinnabar_protocol::{
    SessionId,
    rpc::Method,
    standing::{Answer, Ask, PLAN_APPROVALS},
};
use cinnabar_runner::rpc::Wire;

struct RequestPermission;

impl Method for RequestPermission {
    const NAME: &'static str = "session/request_permission";
    type Params = acp::RequestPermissionRequest;
    type Result = acp::RequestPermissionResponse;
}

type Choice = (String, PermissionOptionKind, Answer);

/// `None` if the user has cancelled the turn.
pub async fn put(editor: &Wire, session: SessionId, ask: &Ask, call: acp::ToolCallUpdate) -> Option<Answer> {
    let refusal = |name: &str| (name.to_owned(), PermissionOptionKind::RejectOnce, Answer::Deny(String::new()));
    let allowing = |name: String, answer| (name, PermissionOptionKind::AllowOnce, answer);
    if ask.questions.is_empty() {
        let mut choices: Vec<Choice> = match ask.plan() {
            Some(_) => PLAN_APPROVALS.map(|(_, mode, words)| allowing(words.to_owned(), Answer::Approve(mode))).into(),
            None => vec![allowing("Allow once".to_owned(), Answer::Once)],
        };
        if !ask.grants.is_empty() {
            let name = format!("Allow {} for this session", ask.grants.join(", "));
            choices.push((name, PermissionOptionKind::AllowAlways, Answer::ForSession));
        }
        choices.push(refusal("Refuse"));
        return choose(editor, session, call, choices).await;
    }
    let mut answers = Vec::new();
    for question in &ask.questions {
        let choices = question.options.iter().map(|option| {
            let about = option.description.as_ref().map(|about| format!(": {about}")).unwrap_or_default();
            allowing(format!("{}{about}", option.label), Answer::Answers(vec![option.label.clone()]))
        });
        let fields = acp::ToolCallUpdateFields::new().title(&question.question);
        let call = acp::ToolCallUpdate::new(call.tool_call_id.clone(), fields);
        match choose(editor, session, call, choices.chain([refusal("None of these")]).collect()).await? {
            Answer::Answers(one) => answers.extend(one),
            refused => return Some(refused),
        }
    }
    Some(Answer::Answers(answers))
}

/// Whatever is not one of the choices refuses.
async fn choose(editor: &Wire, session: SessionId, call: acp::ToolCallUpdate, choices: Vec<Choice>) -> Option<Answer> {
    let options = (1..)
        .zip(&choices)
        .map(|(number, (name, kind, _)): (u32, _)| acp::PermissionOption::new(number.to_string(), name, *kind));
    let request = acp::RequestPermissionRequest::new(session.to_string(), call, options.collect());
    let chosen = match editor.call::<RequestPermission>(&request, Duration::MAX).await.map(|answer| answer.outcome) {
        Ok(acp::RequestPermissionOutcome::Cancelled) => return None,
        Ok(acp::RequestPermissionOutcome::Selected(selected)) => {
            request.options.iter().zip(choices).find(|(option, _)| option.option_id == selected.option_id)
        }
        _ => None,
    };
    Some(chosen.map_or_else(|| Answer::Deny("the editor gave no usable answer".to_owned()), |(_, (.., answer))| answer))
}
