//! What a compaction keeps: a note with the summary, then the user's own words, then the newest rounds.

use std::collections::{HashMap, HashSet};

use cinnabar_protocol::{facts::TodoStatus, row::Trigger};
use cinnabar_session::{
    Block, Boundary, Cause, Kept, Lore, Message, Sight, State, ToolSpec, UserPart,
    size::{self, BYTES_PER_TOKEN},
    text,
};

use super::{
    ledger::{self, Ledger},
    limits::{Density, Limits},
    prune, skills,
};

const INTRODUCTION: &str = include_str!("../../text/compacted.md");
const KEPT_ROUNDS: usize = 10;
/// A conversation of few rounds that is smaller than this would only grow by a summary.
const SHORT_TOKENS: u64 = 2000;
/// About the least that the note with the summary takes.
const NOTE_TOKENS: u64 = 250;
/// The least of a prompt that is worth keeping, which the newest gets whatever the room.
const EXCERPT_TOKENS: u64 = 100;

/// How the room under the threshold is shared out, in estimated tokens.
#[derive(Clone, Copy)]
pub struct Budget {
    pub density: Density,
    /// From the end of the system prompt and the tools to the threshold.
    room: u64,
    /// For all that is kept. The rest of the room is for the work to come.
    kept: u64,
    /// What the summary is asked to stay within.
    pub summary: u64,
}

impl Budget {
    pub fn new(state: &State, limits: Limits) -> Self {
        let density = Density::of(state.size());
        let room = density.estimated(limits.threshold).saturating_sub(state.size().fixed);
        let surprise = density.estimated(state.carry.totals.underestimate).min(room / 5);
        Self { density, room, kept: room * 3 / 5 - surprise, summary: (room / 8).clamp(100, 8000) }
    }

    /// Where a summary that has overrun is cut.
    pub fn summary_bytes(&self) -> usize {
        (self.summary * BYTES_PER_TOKEN * 3 / 2) as usize
    }
}

/// What a compaction has gathered from outside the state.
pub struct Material {
    pub trigger: Trigger,
    /// Or why there is none.
    pub summary: Result<String, String>,
    /// How to read back what has moved to memory.
    pub pointer: Option<String>,
    pub check: Option<String>,
    pub tools: Vec<ToolSpec>,
}

/// The size of the user's own words in a message.
fn words(message: &Message) -> u64 {
    message.parts().iter().filter(|part| part.is_users_own()).map(size::of_part).sum()
}

/// The place of the prompt that a running turn is answering, which is kept whatever it costs.
fn instruction(messages: &[Message], trigger: Trigger) -> Option<usize> {
    messages.iter().rposition(|message| words(message) > 0).filter(|_| trigger != Trigger::Manual)
}

pub fn is_short(state: &State) -> bool {
    let rounds = state.transcript.messages().iter().filter(|message| message.is_reply()).count();
    rounds == 0 || (rounds <= KEPT_ROUNDS && state.transcript.tokens() < SHORT_TOKENS)
}

/// Why no summary could help, if none could.
pub fn obstacle(state: &State, limits: Limits, trigger: Trigger) -> Option<String> {
    let messages = state.transcript.messages();
    let most = if trigger == Trigger::Auto { limits.threshold } else { limits.edge };
    let fixed = state.size().fixed + state.lore.amended.values().map(|fact| size::of_text(fact)).sum::<u64>();
    let latest = instruction(messages, trigger).map_or(0, |place| words(&messages[place]));
    if fixed + NOTE_TOKENS > most {
        Some(format!(
            "the system prompt, the rules and the tools alone take about {fixed} tokens of the {most} that there is \
             room for, and --lean takes fewer"
        ))
    } else if fixed + NOTE_TOKENS + latest > most {
        Some(format!("the latest message alone takes about {latest} tokens, and there is room for {}", most - fixed))
    } else {
        (!messages.iter().any(Message::is_reply)).then(|| "there is no reply to summarise yet".into())
    }
}

/// The boundary, and its report for the user.
pub fn boundary(state: &State, budget: Budget, material: Material) -> (Boundary, String) {
    let (messages, trigger) = (state.transcript.messages(), material.trigger);
    let summary = text::abridge(material.summary.as_ref().unwrap_or(&state.lore.summary), budget.summary_bytes());
    let loaded = ledger::loaded(messages, &state.lore, &material.tools);
    let standing = standing(state, &material, &loaded, budget);
    let mut head: Vec<UserPart> = state.lore.amended.values().map(|fact| amendment(fact)).collect();
    let record_tokens = (budget.room / 12).clamp(50, 2000);
    let latest = instruction(messages, trigger);
    let carried = |messages| skills::carried(messages, &state.lore, budget.room / 5);
    let promised = head.iter().map(size::of_part).sum::<u64>()
        + [INTRODUCTION, &summary, &standing, &skills::render(&carried(messages))]
            .into_iter()
            .map(size::of_text)
            .sum::<u64>()
        + record_tokens
        + latest.map_or(0, |place| words(&messages[place]));
    let free = budget.kept.saturating_sub(promised + NOTE_TOKENS / 2);
    let for_words = messages.iter().map(words).sum::<u64>().min(free / 4);
    let (cut, rounds) = newest_rounds(messages, latest, free - for_words, trigger);
    let taken = size::of_messages(&rounds) - latest.filter(|place| *place >= cut).map_or(0, |at| words(&messages[at]));
    let (own, kept_words, of) = own_words(&messages[..cut], latest, free.saturating_sub(taken));

    let skills = carried(&messages[..cut]);
    let standing = standing + &skills::render(&skills);
    let ledger = Ledger::of(&messages[..cut], &state.lore);
    let is_mid_turn = trigger != Trigger::Manual && latest.is_none_or(|place| place < cut);
    let record = ledger.render((record_tokens * BYTES_PER_TOKEN) as usize, !rounds.is_empty() || is_mid_turn);
    let prose = match &material.summary {
        Ok(_) => format!("# Summary\n{summary}"),
        Err(cause) if summary.is_empty() => format!("There is no summary, since {cause}."),
        Err(cause) => format!("There is no new summary, since {cause}.\n# An earlier summary\n{summary}"),
    };
    let sequel = "The user's earlier messages follow, word for word, and then the newest rounds. Answer the latest \
                  message before you resume any older task, and redo nothing that is done.";
    head.push(UserPart::note(&format!("{INTRODUCTION}{prose}\n{record}{standing}\n\n{sequel}")));

    let kept_rounds = rounds.iter().filter(|message| message.is_reply()).count();
    let messages: Vec<Message> = [Message::User(head)].into_iter().chain(own).chain(rounds).collect();
    let after = budget.density.counted(state.size().fixed + size::of_messages(&messages));
    let report = format!(
        "Compacted from {}{} to about {after} tokens. Kept {}, and {kept_words} of {} word for word. {} Nothing was \
         pruned.{}",
        if state.size().is_counted { "" } else { "an estimated " },
        state.size().tokens,
        text::count(kept_rounds, "round"),
        text::count(of, "earlier user message"),
        if material.pointer.is_some() { "The summary moved to project memory." } else { "Nothing moved to memory." },
        material.summary.as_ref().err().map_or(String::new(), |cause| format!(
            " It rests on Cinnabar's own record of the turns and tools, since {cause}."
        )),
    );
    let (touched, seen) = files_still_known(state, &messages);
    let loaded = loaded.iter().map(|tool| tool.name.clone()).collect();
    let lore = Lore { amended: state.lore.amended.clone(), touched, summary, loaded, skills, files: ledger.files };
    let cause = Cause::Compacted { report: report.clone(), receipts: ledger.receipts };
    (Boundary { cause, carry: state.carry.clone(), kept: Kept { messages, seen, lore } }, report)
}

fn amendment(fact: &str) -> UserPart {
    UserPart::note(&format!("This replaces anything that you were told on the subject.\n{fact}"))
}

/// What holds now, whatever the summary says.
fn standing(state: &State, material: &Material, loaded: &[&ToolSpec], budget: Budget) -> String {
    let mut lines: Vec<String> = material.pointer.iter().chain(&material.check).cloned().collect();
    let open = state.carry.todos.iter().filter(|todo| todo.status != TodoStatus::Completed);
    lines.extend(open.map(|todo| format!("Still to do: {}", text::headline(&todo.content, 200))));
    let shells = state.carry.shells.values();
    lines.extend(shells.map(|command| format!("In the background: {}", text::headline(command, 200))));
    let at_work = state.carry.crew.roll.iter().filter(|mate| mate.is_running() && !state.carry.is_crewmate());
    lines.extend(
        at_work
            .take(64)
            .map(|mate| format!("The crewmate {} ({}) is at work, and will report.", mate.label(), mate.id)),
    );
    lines.extend(state.carry.shell_folder.iter().map(|folder| format!("The shell is in {folder}.")));
    let mut room = budget.room / 5;
    for tool in loaded {
        lines.push(match room.checked_sub(size::of_tool(tool)) {
            Some(left) => {
                room = left;
                format!("Loaded with ToolSearch: {}: {}\nInput: {}", tool.name, tool.description, tool.schema)
            }
            None => format!("There is no room for the definition of {}; ToolSearch gives it again.", tool.name),
        });
    }
    if lines.is_empty() { String::new() } else { format!("\n# How things stand\n{}", lines.join("\n")) }
}

/// The newest rounds that fit, without their reasoning, which was bound to the old prefix; and where they start.
fn newest_rounds(messages: &[Message], latest: Option<usize>, room: u64, trigger: Trigger) -> (usize, Vec<Message>) {
    let copy = |from: usize| {
        let mut copy = messages[from..].to_vec();
        copy.iter_mut().for_each(Message::drop_reasoning);
        copy
    };
    // The latest instruction has its room already.
    let cost = |from: usize, rounds: &[Message]| {
        size::of_messages(rounds) - latest.filter(|place| *place >= from).map_or(0, |place| words(&messages[place]))
    };
    let starts: Vec<usize> = (0..messages.len()).rev().filter(|place| messages[*place].is_reply()).collect();
    let fitting = starts.iter().take(KEPT_ROUNDS).take_while(|from| cost(**from, &copy(**from)) <= room).count();
    // To keep every round would free nothing.
    let count = if fitting == starts.len() { fitting / 2 } else { fitting };
    if let Some(&from) = starts[..count].last() {
        return (from, copy(from));
    }
    // A running turn has not read its newest results yet, and would only make the same calls again without them.
    if let Some(&from) = starts.first().filter(|_| trigger != Trigger::Manual) {
        let mut round = copy(from);
        let results = round.get(1).map(prune::result_sizes).unwrap_or_default();
        let rest = cost(from, &round).saturating_sub(results.iter().sum::<usize>() as u64 / BYTES_PER_TOKEN);
        if let (Some(left), Some(answers)) = (room.checked_sub(rest), round.get_mut(1)) {
            answers.cut_results(prune::fair_share(results, left), prune::CUT);
            return (from, round);
        }
    }
    (messages.len(), Vec::new())
}

/// The newest prompts, in their order; how many of them are whole; and how many there were. They end at the first that
/// does not fit, since it may have overruled any before it.
fn own_words(messages: &[Message], latest: Option<usize>, mut room: u64) -> (Vec<Message>, usize, usize) {
    let prompts: Vec<_> = messages.iter().enumerate().filter(|(_, message)| words(message) > 0).collect();
    let (mut kept, mut whole) = (Vec::new(), 0);
    for &(place, message) in prompts.iter().rev() {
        let own = message.parts().iter().filter(|part| part.is_users_own());
        let cost = if Some(place) == latest { 0 } else { words(message) };
        if kept.is_empty() {
            room = room.max(EXCERPT_TOKENS);
        }
        let Some(left) = room.checked_sub(cost) else {
            let texts = own.filter_map(|part| match part {
                UserPart::Text(words) => Some(words.clone()),
                UserPart::Image(image) => Some(image.note("there is no room for it")),
                UserPart::Result { .. } => None,
            });
            if room >= EXCERPT_TOKENS {
                let excerpt = text::abridge(&texts.collect::<Vec<_>>().join("\n"), (room * BYTES_PER_TOKEN) as usize);
                kept.push(Message::User(vec![UserPart::Text(excerpt)]));
            }
            break;
        };
        (room, whole) = (left, whole + 1);
        kept.push(Message::User(own.cloned().collect()));
    }
    kept.reverse();
    (kept, whole, prompts.len())
}

/// The file of each kept call, and what the model knows of those files. Any other must be read again before an edit.
fn files_still_known(state: &State, kept: &[Message]) -> (HashMap<String, String>, HashMap<String, Sight>) {
    let calls = kept.iter().flat_map(Message::blocks).filter_map(Block::as_call);
    let touched: HashMap<String, String> =
        calls.filter_map(|call| Some((call.id.clone(), state.lore.touched.get(&call.id)?.clone()))).collect();
    let paths: HashSet<&String> = touched.values().collect();
    let seen = paths.into_iter().filter_map(|path| Some((path.clone(), state.seen.get(path)?.clone()))).collect();
    (touched, seen)
}
