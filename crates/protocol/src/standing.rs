//! How a live session stands: all that a status line, a board row or an open ask needs.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Effort, InputId, Mode, SessionId,
    chat::Patch,
    crew::{Crewmate, MateState},
    facts::TodoStatus,
    host::{Destination, PermissionAnswer, PermissionRequest, PermissionUpdate},
};

/// The tool that puts a plan to the user.
pub const PLAN_TOOL: &str = "ExitPlanMode";

/// The digit of each way to approve a plan, its mode, and its words. As in any ask, 3 refuses.
pub const PLAN_APPROVALS: [(char, Mode, &str); 3] = [
    ('1', Mode::Implement, "Approve, and edit freely (implement)"),
    ('2', Mode::Default, "Approve, and ask before each change (default)"),
    ('4', Mode::Flow, "Approve, and ask only before what is hard to undo (flow)"),
];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    pub kind: Kind,
    pub pid: u32,
    /// Where its tools work.
    pub folder: String,
    /// What relative paths start from, once its shell has left that folder.
    pub shell_folder: Option<String>,
    pub project: String,
    pub worktree: Option<Worktree>,
    /// Its title, or else the first line of its first prompt.
    pub label: Option<String>,
    pub agent: Option<crate::role::Badge>,
    /// The remote client for whom it was made.
    pub owner: Option<String>,
    /// The target of a debug session.
    pub debugs: Option<SessionId>,
    /// Where `--perf` serves the runner's metrics.
    pub admin_socket: Option<String>,
    pub model: String,
    pub effort: Option<Effort>,
    pub mode: Option<Mode>,
    /// What is left before the conversation is compacted, in percent.
    pub context_left: Option<u8>,
    /// While this is set, what waits in the queue is held.
    pub compacting: Option<Compacting>,
    /// Absent when the price of any step is unknown.
    pub cost_usd: Option<f64>,
    pub lines_added: u64,
    pub lines_removed: u64,
    pub has_messages: bool,
    pub is_recorded: bool,
    pub is_running: bool,
    /// When it last started or ended a turn or opened an ask, in Unix milliseconds.
    pub since: i64,
    /// The tool that it is running, or why it waits.
    pub doing: Option<String>,
    /// The turn waits inside a tool call.
    pub is_in_call: bool,
    /// The end of its latest reply.
    pub last_words: String,
    /// Why its last turn failed.
    pub failure: Option<String>,
    pub asks: Vec<Ask>,
    pub queue: Vec<Waiting>,
    pub todos: Vec<(String, TodoStatus)>,
    /// How its last run of tests, build or lints stands.
    pub check: Option<CheckState>,
    /// The command of each background shell and monitor, and the name of each Service that ends with the session.
    pub shells: Vec<String>,
    /// In the order of their launches, without those that have been cleared.
    pub crew: Vec<Crewmate>,
    /// Every agent halts at its next safe point.
    pub is_paused: bool,
    /// A schedule's prompt waits or runs here.
    pub is_firing: bool,
    /// A schedule started its runner, headless.
    pub is_scheduled: bool,
    /// How many windows are attached.
    pub windows: usize,
}

impl Standing {
    /// Whether parking it would stop something.
    pub fn is_busy(&self) -> bool {
        self.is_running || !self.queue.is_empty() || !self.shells.is_empty() || self.crew_at_work() > 0
    }

    /// Whether the lead or any of its crew is.
    pub fn is_at_work(&self) -> bool {
        self.is_running || self.crew_at_work() > 0
    }

    pub fn crew_at_work(&self) -> usize {
        self.crew.iter().filter(|mate| mate.state == MateState::Running).count()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Passed,
    /// It passed, and a file has changed since.
    Stale,
    Failed,
}

impl CheckState {
    pub fn words(self) -> &'static str {
        match self {
            Self::Passed => "check passed",
            Self::Stale => "check stale",
            Self::Failed => "check failed",
        }
    }
}

/// A compaction that is running.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Compacting {
    /// How much of the summary has come.
    pub tokens: u64,
    pub percent: u8,
    /// When it started, in Unix milliseconds.
    pub since: i64,
}

/// Who a session was opened for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A person at a screen, whose answer is waited for without limit.
    Oculus,
    #[default]
    Headless,
}

/// A checkout of its own that a session works in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Worktree {
    pub name: String,
    pub path: String,
    pub branch: String,
    /// The commit that it was cut from.
    pub base: String,
    /// The pull request that it was cut from, as it was named.
    pub pull_request: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub id: InputId,
    /// The start of what was typed.
    pub text: String,
    pub is_shell: bool,
}

/// A call that waits for the user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    /// A crewmate's has that crewmate's id before it, since two models may choose the same.
    pub call_id: String,
    /// The crewmate that asks, and its label.
    #[serde(default)]
    pub asker: Option<(SessionId, String)>,
    pub tool: String,
    pub input: Map<String, Value>,
    pub reason: String,
    /// The rules that allowing it for the session would add.
    pub grants: Vec<String>,
    /// What it would do to a file.
    pub patch: Option<Patch>,
    /// It is a question, and not a call to approve, when there are any.
    pub questions: Vec<Question>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub question: String,
    pub options: Vec<Choice>,
    #[serde(default, rename = "multiSelect")]
    pub takes_several: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub label: String,
    pub description: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Once,
    /// Allows it, and adds its grants.
    ForSession,
    /// With the user's reason, which may be empty.
    Deny(String),
    /// One for each question.
    Answers(Vec<String>),
    /// Approves a plan, to be carried out in this mode.
    Approve(Mode),
}

impl Ask {
    /// The plan that it asks to have approved, if it does.
    pub fn plan(&self) -> Option<&str> {
        self.input.get("plan").filter(|_| self.tool == PLAN_TOOL)?.as_str()
    }

    pub fn of(request: &PermissionRequest, patch: Option<Patch>) -> Self {
        let granted = request.suggestions.iter().flatten().flat_map(|update| match update {
            PermissionUpdate::AddRules(update) => &update.rules[..],
            _ => &[],
        });
        let questions = request.input.get("questions").filter(|_| request.tool_name == "AskUserQuestion");
        Self {
            call_id: request.agent_id.map(|id| format!("{id}/")).unwrap_or_default() + &request.tool_use_id,
            asker: request.agent_id.zip(request.title.clone()),
            tool: request.tool_name.clone(),
            input: request.input.clone(),
            reason: request.reason.clone().unwrap_or_default(),
            grants: granted.map(ToString::to_string).collect(),
            patch,
            questions: questions.and_then(|questions| Vec::deserialize(questions).ok()).unwrap_or_default(),
        }
    }
}

impl Answer {
    /// The approval of a plan that `digit` stands for.
    pub fn approving(digit: char) -> Option<Self> {
        PLAN_APPROVALS.iter().find(|(own, ..)| *own == digit).map(|(_, mode, _)| Self::Approve(*mode))
    }

    /// As runner protocol 1 puts it.
    pub fn to(self, ask: &Ask, request: &PermissionRequest) -> PermissionAnswer {
        match self {
            Self::Once => PermissionAnswer::Allow { input: None, rules: None },
            Self::ForSession => PermissionAnswer::Allow { input: None, rules: request.suggestions.clone() },
            Self::Approve(mode) => {
                let update = PermissionUpdate::SetMode { mode, destination: Destination::Session };
                PermissionAnswer::Allow { input: None, rules: ask.plan().map(|_| vec![update]) }
            }
            Self::Deny(reason) => PermissionAnswer::Deny { message: Some(reason), stop: None },
            Self::Answers(answers) => {
                let answers: Value = ask.questions.iter().map(|asked| asked.question.clone()).zip(answers).collect();
                PermissionAnswer::Allow { input: Some(Map::from_iter([("answers".to_owned(), answers)])), rules: None }
            }
        }
    }
}
