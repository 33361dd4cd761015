//! What the model is told: in the system prompt when a session starts, and in appended notes once something changes.

use std::path::Path;

use cinnabar_config::{Instructions, Skill};
use cinnabar_os::clock;
use cinnabar_protocol::Mode;
use cinnabar_session::{Brief, Fact, Prune, Record, ToolSpec, Topic};
use cinnabar_tools::Context;

use crate::journal::Journal;

const SYSTEM: &str = include_str!("../text/system.md");
const LEAN: &str = include_str!("../text/lean.md");

pub struct Briefing {
    /// The user's replacement for the system prompt.
    pub brief: Option<String>,
    pub addition: Option<String>,
    pub lean: bool,
    pub mode: Mode,
    pub instructions: Vec<Instructions>,
    /// The skills that the model may load.
    pub skills: Vec<Skill>,
}

impl Briefing {
    /// Records the system prompt if the session has none. Otherwise that one stands, and each change becomes a note.
    pub fn tell(&self, journal: &mut Journal, tools: &Context) {
        let Some(brief) = &journal.state.carry.brief else { return self.begin(journal, tools) };
        for (topic, text) in self.facts(journal, tools, &brief.tools) {
            let Some(text) =
                text.or_else(|| withdrawal(topic).filter(|_| journal.state.was_told(topic)).map(str::to_owned))
            else {
                continue;
            };
            let fact = Fact { topic, text };
            if !journal.state.knows(&fact) {
                journal.stage(Record::Told(fact));
            }
        }
    }

    fn begin(&self, journal: &mut Journal, tools: &Context) {
        let listed = tools.roster.listed();
        let mut facts = self.facts(journal, tools, &listed);
        facts[0].1.get_or_insert_with(|| if self.lean { LEAN } else { SYSTEM }.trim().to_owned());
        let facts: Vec<Fact> =
            facts.into_iter().filter_map(|(topic, text)| Some(Fact { topic, text: text? })).collect();
        let system = facts.iter().map(|fact| &fact.text[..]).collect::<Vec<_>>().join("\n\n");
        let told = facts.iter().map(|fact| (fact.topic, fact.digest())).collect();
        if journal.state.carry.replied {
            journal.stage(Record::Pruned { what: Prune::Reasoning, reason: "the saved system prompt is lost".into() });
        }
        journal.stage(Record::Briefed(Brief { system, tools: listed, told }));
    }

    /// What stays the same between sessions comes first, so that they share a cached prefix.
    fn facts(&self, journal: &Journal, tools: &Context, listed: &[ToolSpec]) -> [(Topic, Option<String>); 8] {
        let zones = tools.guard.zones();
        let instruction = |file: &Instructions| format!("# Instructions from {}\n{}", file.path.display(), file.text);
        let skills =
            self.skills.iter().map(|skill| format!("\n- {}: {}", skill.name, skill.description)).collect::<String>();
        [
            (Topic::Brief, self.brief.clone().unwrap_or_default()),
            (Topic::BriefAddition, self.addition.clone().unwrap_or_default()),
            (Topic::Tools, tools.roster.beyond(listed)),
            (Topic::Skills, if skills.is_empty() { skills } else { format!("# Skills{skills}") }),
            (Topic::Instructions, self.instructions.iter().map(instruction).collect::<Vec<_>>().join("\n\n")),
            (Topic::Place, place(&tools.folder, &zones.project, &zones.scratch)),
            (Topic::Mode, permissions(self.mode, journal.host.can_answer(), &zones.plan)),
            (Topic::Date, format!("Today is {} (UTC).", clock::date(journal.now()))),
        ]
        .map(|(topic, text)| {
            (topic, Some(tools.secrets.mask(text.trim()).into_owned()).filter(|text| !text.is_empty()))
        })
    }
}

/// What to say when a topic that the model was told of has nothing left. A brief stands until another is given.
fn withdrawal(topic: Topic) -> Option<&'static str> {
    match topic {
        Topic::Instructions => Some("No instruction file applies now."),
        Topic::Skills => Some("There are no skills now."),
        Topic::Tools => Some("Exactly the tools that the request lists are on offer."),
        Topic::Brief | Topic::BriefAddition | Topic::Place | Topic::Mode | Topic::Date => None,
    }
}

fn place(folder: &Path, project: &Path, scratch: &Path) -> String {
    let repository = match project.join(".git").exists() {
        true if folder == project => "a git repository".to_owned(),
        true => format!("in the git repository {}", project.display()),
        false => "not in git".to_owned(),
    };
    let (folder, system, scratch) = (folder.display(), std::env::consts::OS, scratch.display());
    format!(
        "# This session\nFolder: {folder} ({repository}, on {system})\nPut temporary files in {scratch}, which is emptied when you finish."
    )
}

fn permissions(mode: Mode, can_answer: bool, plan: &Path) -> String {
    let needs_leave = match mode {
        Mode::Default | Mode::DontAsk => "Changes to files, and commands that do more than read the project,",
        Mode::Implement => "Commands that do more than read, and changes outside the project,",
        Mode::Flow => "Pushing, rewriting history, publishing, sudo and changes outside the project",
        Mode::Sovereign | Mode::Apollo => "",
    };
    let permissions = match mode {
        Mode::Sovereign => String::new(),
        Mode::Apollo => {
            format!("You are planning: read and search, change nothing, and write your plan to {}. ", plan.display())
        }
        _ if can_answer && mode != Mode::DontAsk => format!("{needs_leave} wait for the user's approval. "),
        _ => format!("{needs_leave} are refused unless a rule allows them; try the call to find out. "),
    };
    format!("{permissions}No one can answer questions while you work: decide sensibly, and state your assumptions.")
}
