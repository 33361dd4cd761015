//! The modes and the slash commands that an editor offers.

use agent_client_protocol_schema::v1 as acp;
use cinnabar_protocol::{
    Mode,
    command::{COMMANDS, Place},
    facts::{SkillFacts, SkillState},
};

const MODES: [(Mode, &str, &str); 6] = [
    (Mode::Default, "Default", "Ask before each change"),
    (Mode::Implement, "Implement", "Edit the project freely, and run commands in the sandbox"),
    (Mode::Flow, "Flow", "Ask only before what is hard to undo"),
    (Mode::Apollo, "Apollo", "Plan, and change nothing"),
    (Mode::DontAsk, "Don't ask", "Refuse whatever would need an answer"),
    (Mode::Sovereign, "Sovereign", "Never ask"),
];

pub fn modes(current: Mode, may_be_sovereign: bool) -> acp::SessionModeState {
    let offered =
        MODES.into_iter().filter(|(mode, ..)| *mode != Mode::Sovereign || may_be_sovereign || *mode == current);
    let offered = offered.map(|(mode, name, about)| acp::SessionMode::new(mode.as_str(), name).description(about));
    acp::SessionModeState::new(current.as_str(), offered.collect())
}

pub fn commands(skills: &[SkillFacts], are_on: bool) -> acp::SessionUpdate {
    let command = |name: &str, about: &str, hint: &str| {
        let input = acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(hint));
        acp::AvailableCommand::new(name, about).input((!hint.is_empty()).then_some(input))
    };
    let built_in = COMMANDS.iter().filter(|entry| entry.place != Place::Window);
    let is_free = |skill: &&SkillFacts| COMMANDS.iter().all(|entry| !entry.name.eq_ignore_ascii_case(&skill.name));
    let skills = skills.iter().filter(|skill| skill.state != Some(SkillState::Off)).filter(is_free);
    let all = built_in
        .map(|entry| command(entry.name, entry.summary, entry.arguments))
        .chain(skills.map(|skill| command(&skill.name, &skill.description, "[ARGUMENTS]")));
    acp::SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(all.filter(|_| are_on).collect()))
}
