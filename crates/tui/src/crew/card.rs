//! All that is known of one row of work.

use cinnabar_pager::{text, theme};
use cinnabar_protocol::{
    crew::{MateState, Phase},
    facts::WorkItem,
};
use ratatui::text::Line;

use super::table;
use crate::{chat::Chat, draw};

const LABEL: usize = 10;
/// The most rows that one fact takes.
const ROWS: usize = 4;

pub fn lines(chat: &Chat, item: &WorkItem, width: u16, now: i64) -> Vec<Line<'static>> {
    let (_, status, tone) = chat.status(item, now);
    let engine = item.model.as_ref().map(|model| draw::engine(model, item.effort)).unwrap_or_default();
    let cost = item.cost_usd.map(|cost| format!("${cost:.2}")).unwrap_or_default();
    let tokens = table::tokens(item).map(|[fresh, cached, out]| {
        draw::dotted([&format!("{fresh} in · {cached} from the cache · {out} out")[..], &cost])
    });
    let tokens = tokens.or(item.total_tokens.map(|total| format!("{total} fresh, in and out")));
    let phase = |phase: &Phase| {
        let settled = [MateState::Finished.word(), MateState::Failed.word()];
        let done = phase.agents.iter().filter(|agent| settled.contains(&&agent.state[..])).count();
        format!("{} {done}/{}", phase.title, phase.agents.len()).trim_start().to_owned()
    };
    let phases = item.phases.as_ref().map(|phases| Vec::from_iter(phases.iter().map(phase)).join(" · "));
    let failed = item
        .phases
        .iter()
        .flatten()
        .flat_map(|phase| &phase.agents)
        .filter_map(|agent| Some(format!("{}: {}", agent.label, agent.error.as_ref()?)));
    let failed = Some(Vec::from_iter(failed).join(" · ")).filter(|failed| !failed.is_empty());
    let facts = [
        ("Status", Some(draw::dotted([&status[..], &table::elapsed(item, now)])), tone),
        ("Task", item.description.clone(), theme::PLAIN),
        ("Command", item.command.clone(), theme::PLAIN),
        (
            "Kind",
            Some(draw::dotted([&item.agent_type.clone().unwrap_or(table::kind(item))[..], &engine])),
            theme::PLAIN,
        ),
        ("Phases", phases.filter(|phases| !phases.is_empty()), theme::PLAIN),
        ("Failed", failed, theme::PLAIN),
        ("Tokens", tokens, theme::PLAIN),
        ("Worktree", item.worktree.as_ref().map(|path| within(path, &chat.standing.project)), theme::PLAIN),
        ("Id", Some(item.id.clone()), theme::FAINT),
    ];
    let (width, mut lines) = (usize::from(width), Vec::new());
    for (label, words, style) in facts {
        let Some(words) = words else { continue };
        let rows = text::wrap(&words, width.saturating_sub(LABEL + 2).max(1));
        for (at, row) in rows.iter().enumerate().take(ROWS) {
            let label = draw::column(if at == 0 { label } else { "" }, LABEL);
            let more = if at + 1 == ROWS && rows.len() > ROWS { " …" } else { "" };
            lines.push(draw::line(&[(&label, theme::FAINT), (row, style), (more, theme::FAINT)], width));
        }
    }
    lines
}

fn within(path: &str, project: &str) -> String {
    let path = std::path::Path::new(path);
    path.strip_prefix(project).unwrap_or(path).display().to_string()
}
