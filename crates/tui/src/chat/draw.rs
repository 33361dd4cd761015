//! How the chat looks: from the bottom up, the status line, the composer, what waits, and the conversation.

use cinnabar_pager::{text, theme};
use cinnabar_protocol::{
    Kind, Mode,
    crew::{Crewmate, MateState},
    facts::TodoStatus,
    standing::{CheckState, Compacting},
};
use ratatui::{
    buffer::Buffer,
    layout::{Position, Rect},
};

use super::{Chat, Tie, View};
use crate::{
    app::App,
    crew::{self, LEAD},
    draw,
};

const TODO_ROWS: usize = 5;
const QUEUE_ROWS: usize = 4;
const BAR_CELLS: usize = 12;
const SLOW_START_MS: i64 = 1000;
/// The gauge turns to a warning at this percentage.
const LOW_CONTEXT: u8 = 15;

impl App {
    /// Under an overlay, only the conversation is drawn.
    pub fn draw_chat(&mut self, mut area: Rect, buf: &mut Buffer, is_covered: bool) -> Option<Position> {
        let (chat, now) = (self.chat.as_mut()?, self.now);
        chat.crew.rail.places.clear();
        let cursor = match &mut chat.view {
            View::Chat if is_covered || chat.crew.panel.is_some() => {
                if !is_covered {
                    chat.draw_panel(&mut area, buf, now);
                }
                chat.draw_rail(&mut area, buf, now);
                None
            }
            _ if is_covered => None,
            View::Chat => chat.draw_foot(&mut area, buf, now),
            View::Transcript(_) => None,
            View::Finding(field) => draw::composer(
                buf,
                &mut draw::padded(draw::bottom(&mut area, 1)),
                field,
                &[("/ ", theme::ACCENT)],
                "find",
            ),
        };
        if !is_covered && !matches!(chat.view, View::Chat) {
            draw::rule(buf, draw::bottom(&mut area, 1), "Full transcript", theme::ACCENT.bold());
        }
        if let Some(target) = chat.standing.debugs.filter(|_| area.height > 1) {
            let parts = [("CINNABAR  ", theme::ACCENT.bold()), (&draw::debugging(target)[..], theme::NEEDS.bold())];
            draw::put(buf, draw::padded(draw::top(&mut area, 1)), &parts);
        }
        if let Some(mate) = chat.mate(chat.crew.viewed).filter(|_| area.height > 4) {
            let task = if mate.description == mate.label { "" } else { &mate.description };
            draw::rule(buf, draw::top(&mut area, 1), &draw::dotted([&mate.label[..], task]), theme::HEADING);
        }
        let mut area = draw::padded(area);
        chat.rows = area.height;
        chat.pager.draw(area, buf, now);
        if chat.pager.is_empty() && !chat.standing.has_messages && chat.standing.debugs.is_none() {
            let folder = chat.standing.folder.clone();
            draw::top(&mut area, usize::from(chat.rows > 6));
            self.draw_heading(draw::top(&mut area, 1), buf, &folder, "");
            draw::put(buf, area, &[("/ commands · @ files · ! shell · ctrl+j new line", theme::FAINT)]);
        } else if chat.pager.wants_earlier() && !std::mem::replace(&mut chat.is_loading, true) {
            self.start(async |ui| ui.load_earlier().await.map(drop));
        }
        cursor
    }

    /// It never wraps. The cost goes first, then the model, then the hints.
    pub fn draw_status(&self, area: Rect, buf: &mut Buffer) {
        let Some(chat) = &self.chat else { return };
        let standing = &chat.standing;
        let in_view = matches!(chat.view, View::Chat);
        let others = self.board.needs.iter().filter(|card| card.id != chat.id()).count();
        let is_hidden = !in_view || chat.crew.panel.is_some();
        let needs = draw::needing(others + usize::from(is_hidden && chat.asking.is_some()));
        let keys = match &chat.crew.panel {
            Some(panel) => Some(panel.hints()),
            None if !in_view => Some("/ find · n N step · [ print · v editor · esc back"),
            None => chat.crew.rail.cursor.map(|_| "↑↓ move · ↵ view · m write to it · c clear · esc back"),
        };
        if let Some(keys) = keys {
            return draw::spread(buf, area, &[(keys, theme::FAINT)], &[(&needs, theme::NEEDS.bold())]);
        }
        let mode = standing.mode.unwrap_or(Mode::Default);
        let dot = |words: String| if words.is_empty() { words } else { format!(" · {words}") };
        let target = chat.mate(chat.crew.target);
        let context = dot(standing
            .context_left
            .filter(|_| target.is_none())
            .map(|left| format!("{left}% context left"))
            .unwrap_or_default());
        let context_style =
            if standing.context_left.is_some_and(|left| left <= LOW_CONTEXT) { theme::NEEDS } else { theme::FAINT };
        let engine = dot(target.map_or_else(
            || draw::engine(&standing.model, standing.effort),
            |mate| draw::engine(&mate.model, mate.effort),
        ));
        let cost = dot(match standing.cost_usd {
            Some(cost) => format!("${cost:.2}"),
            None if standing.has_messages && chat.tie == Tie::Attached => "cost unknown".to_owned(),
            None => String::new(),
        });
        let hints = match (standing.crew.is_empty(), chat.is_with_crewmate()) {
            (true, _) => " · ← board · ? keys",
            (_, true) => " · ↓ crew · ← Lead · ? keys",
            _ => " · ↓ crew · ← board · ? keys",
        };
        let hints = if needs.is_empty() { hints.trim_start_matches(" · ") } else { hints };
        let agent = standing.agent.as_ref();
        let agent_style = crate::studio::role_style(agent.and_then(|agent| agent.color.as_deref()));
        let agent = agent.map(|agent| format!("{} · ", cinnabar_pager::text::fit(&agent.name, 24))).unwrap_or_default();
        let server = dot(self.server_name().to_owned());
        let room = usize::from(area.width);
        for (server, cost, engine, hints) in [
            (&server[..], &cost[..], &engine[..], hints),
            (&server, "", &engine, hints),
            (&server, "", "", hints),
            ("", "", "", hints),
            ("", "", "", ""),
        ] {
            let left = [
                (&agent[..], agent_style),
                (mode.as_str(), draw::mode_style(mode)),
                (engine, theme::FAINT),
                (&context, context_style),
                (cost, theme::FAINT),
                (server, theme::FAINT),
            ];
            let right = [(&needs[..], theme::NEEDS.bold()), (hints, theme::FAINT)];
            if draw::width(&left) + draw::width(&right) + 2 <= room || hints.is_empty() {
                return draw::spread(buf, area, &left, &right);
            }
        }
    }
}

impl Chat {
    fn draw_foot(&mut self, area: &mut Rect, buf: &mut Buffer, now: i64) -> Option<Position> {
        self.draw_rail_line(area, buf, now);
        let receiver = self.mate(self.crew.target).map_or(LEAD, |mate| &mate.label);
        let receiver = format!("to {} > ", text::fit(receiver, 20));
        let writing = self.asking.as_ref().filter(|asking| asking.is_writing);
        let (label, ghost) = match (writing.map(|asking| asking.question().is_some()), self.tie) {
            (Some(true), _) => ("answer > ", ""),
            (Some(false), _) => ("why > ", "the model reads this; it may be empty"),
            _ if self.composer.shown().starts_with('!') => ("shell > ", ""),
            (_, Tie::Parked | Tie::Lost) if self.is_private() && self.has_met_runner() => {
                ("> ", "↵ starts a new, empty session")
            }
            (_, Tie::Lost) if !self.has_met_runner() => ("> ", "↵ tries again · /model tries another model"),
            (_, Tie::Parked | Tie::Lost) => ("> ", "↵ brings the session back"),
            (_, Tie::Attached) if self.standing.kind == Kind::Headless => {
                ("> ", "a program drives this session; esc stops its turn")
            }
            _ if !self.standing.crew.is_empty() => (&receiver[..], ""),
            _ => ("> ", ""),
        };
        let mut room = draw::padded(*area);
        let cursor = draw::composer(buf, &mut room, &mut self.composer, &[(label, theme::ACCENT.bold())], ghost);
        area.height = room.height;
        let check = self.standing.check.filter(|_| !self.has_rail_column(*area)).map_or("", CheckState::words);
        let caption = draw::dotted([&self.caption()[..], check]);
        draw::rule(buf, draw::bottom(area, usize::from(area.height > 1)), &caption, theme::FAINT);
        self.menu.draw(area, buf);
        self.draw_rail(area, buf, now);
        let (armed_at, is_in_rail) = (self.armed_at(), self.crew.rail.cursor.is_some());
        if let Some(asking) = self.asking.as_mut().filter(|_| !self.menu.is_open()) {
            let inert = match armed_at {
                _ if asking.is_writing => None,
                None if is_in_rail => Some("keys go to the crew · esc comes back to answer"),
                None => Some("keys go to your draft · send it, clear it or stash it with ctrl+s to answer"),
                Some(at) => (at > now).then_some("one moment…"),
            };
            asking.draw(area, buf, inert, self.crew.askers.len());
        }
        let height = area.height;
        self.draw_activity(area, buf, now);
        if self.crew.viewed.is_none() {
            self.draw_queue(area, buf);
            if self.asking.is_none() {
                self.draw_todos(area, buf);
            }
        }
        // What waits and what is going on stand apart from the conversation.
        if (self.standing.is_running || self.crew.viewed.is_some() || area.height + 1 < height) && area.height > 8 {
            draw::bottom(area, 1);
        }
        cursor.filter(|_| !is_in_rail)
    }

    /// Names who gets what is typed, and what is unusual about them.
    fn caption(&self) -> String {
        let standing = &self.standing;
        let name = text::fit(standing.label.as_deref().unwrap_or_default(), 40);
        let worktree =
            standing.worktree.as_ref().map(|worktree| format!("worktree {}", worktree.name)).unwrap_or_default();
        let shells = Some(standing.shells.len())
            .filter(|shells| *shells > 0)
            .map(|shells| draw::count(shells, "background shell"));
        let windows =
            Some(standing.windows).filter(|windows| *windows > 1).map(|windows| draw::count(windows, "window"));
        let flags = [
            (self.tie == Tie::Attached && !standing.is_recorded, "not recorded"),
            (!self.stash.is_empty(), "draft stashed"),
            (standing.is_paused, "paused: p in /runs resumes"),
        ];
        let flags = flags.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words);
        let host = draw::on_host(self.host.as_deref());
        draw::dotted(
            [&name[..], &host, &worktree].into_iter().chain(shells.as_deref()).chain(windows.as_deref()).chain(flags),
        )
    }

    fn draw_activity(&self, area: &mut Rect, buf: &mut Buffer, now: i64) {
        let standing = &self.standing;
        let below = match self.pager.unseen() {
            _ if self.pager.is_following() => String::new(),
            0 => "↓ ctrl+end".to_owned(),
            new => format!("↓ {new} new · ctrl+end"),
        };
        if self.asking.is_some() && below.is_empty() {
            return;
        }
        let row = draw::padded(draw::bottom(area, usize::from(area.height > 1)));
        if let Tie::Opening(since) = self.tie
            && now - since >= SLOW_START_MS
        {
            let waited = format!("Waiting for the session's runner · {}", text::age(now - since));
            return draw::put(buf, row, &[("* ", theme::ACCENT.bold()), (&waited, theme::FAINT)]);
        }
        if let Some(mate) = self.mate(self.crew.viewed) {
            return self.draw_mate_activity(mate, row, buf, now, &below);
        }
        if !self.is_working() {
            return draw::spread(buf, row, &[], &[(&below, theme::ACCENT)]);
        }
        if let Some(Compacting { tokens, percent, since }) = standing.compacting {
            let done = usize::from(percent.min(100)) * BAR_CELLS / 100;
            let (size, facts) =
                (format!("Compacting context · ↓ ~{tokens} "), format!(" · {} · esc stops", text::age(now - since)));
            let (filled, empty) = ("━".repeat(done), "─".repeat(BAR_CELLS - done));
            let parts = [
                ("* ", theme::ACCENT.bold()),
                (&size, theme::PLAIN),
                (&filled, theme::ACCENT),
                (&empty, theme::RULE),
                (&facts, theme::FAINT),
            ];
            return draw::spread(buf, row, &parts, &[(&below, theme::ACCENT)]);
        }
        let send_now = if standing.is_in_call && !standing.queue.is_empty() { "ctrl+s s sends now" } else { "" };
        let facts = format!(" · {}", draw::dotted([&text::age(now - standing.since)[..], "esc stops", send_now]));
        let doing = match standing.doing.as_deref() {
            Some(call)
                if standing.is_in_call
                    && let Some(name) = call.strip_prefix("Agent ") =>
            {
                match standing.crew_at_work() {
                    ..2 => format!("Waiting for {name}"),
                    _ => "Waiting for the crew".to_owned(),
                }
            }
            Some("Sleep") => "Sleeping".to_owned(),
            None if standing.is_paused => "Paused".to_owned(),
            Some(call) if standing.is_in_call => {
                format!("Running {}", call.trim_start_matches("Bash ").trim_start_matches("! "))
            }
            doing => doing.unwrap_or("Working").to_owned(),
        };
        let doing = text::fit(
            &doing,
            usize::from(row.width).saturating_sub(text::width(&facts) + text::width(&below) + 4).max(8),
        );
        draw::spread(
            buf,
            row,
            &[("* ", theme::ACCENT.bold()), (&doing, theme::PLAIN), (&facts, theme::FAINT)],
            &[(&below, theme::ACCENT)],
        );
    }

    fn draw_mate_activity(&self, mate: &Crewmate, row: Rect, buf: &mut Buffer, now: i64, below: &str) {
        let (age, is_target) =
            (text::age(mate.ended_at.unwrap_or(now) - mate.started_at), self.crew.target == Some(mate.id));
        let (mark, doing, keys) = match (mate.state, &mate.pause) {
            (MateState::Running, Some(pause)) => ("= ", format!("Paused: {}", crew::pause_words(pause, now)), ""),
            (MateState::Running, _) => {
                let keys = if is_target { "esc esc stops it" } else { "" };
                ("* ", mate.doing.clone().unwrap_or_else(|| "Working".to_owned()), keys)
            }
            (state, _) => {
                let reason = mate.reason.as_deref().unwrap_or_default();
                let word = if reason.starts_with(state.word()) { "" } else { state.word() };
                ("  ", draw::dotted([word, reason]), if is_target { "a message resumes it" } else { "" })
            }
        };
        let facts = format!(" · {}", draw::dotted([&age[..], keys]));
        let room = usize::from(row.width).saturating_sub(text::width(&facts) + text::width(below) + 4).max(8);
        let style = if mate.state == MateState::Running { theme::PLAIN } else { theme::FAINT };
        let left = [(mark, theme::ACCENT.bold()), (&text::fit(&doing, room), style), (&facts, theme::FAINT)];
        draw::spread(buf, row, &left, &[(below, theme::ACCENT)]);
    }

    fn draw_queue(&self, area: &mut Rect, buf: &mut Buffer) {
        let queue = &self.standing.queue;
        let on_its_way =
            self.sent.iter().filter(|sent| !sent.is_accepted && queue.iter().all(|waiting| waiting.id != sent.id));
        let states = if self.standing.compacting.is_some() {
            ["held", "held · ↑ takes back"]
        } else {
            ["queued", "queued · ↑ takes back"]
        };
        let queued = queue
            .iter()
            .enumerate()
            .map(|(at, waiting)| (&waiting.text[..], states[usize::from(at + 1 == queue.len())]));
        let lines: Vec<_> = queued.chain(on_its_way.map(|sent| (sent.draft.shown(), "sending"))).collect();
        for (words, state) in lines.iter().rev().take(QUEUE_ROWS) {
            let (row, state) = (draw::padded(draw::bottom(area, 1)), format!("  ({state})"));
            let words = text::fit(words, usize::from(row.width).saturating_sub(text::width(&state) + 2).max(8));
            draw::put(buf, row, &[("> ", theme::FAINT), (&words, theme::PLAIN), (&state, theme::FAINT)]);
        }
        if lines.len() > QUEUE_ROWS {
            draw::put(
                buf,
                draw::padded(draw::bottom(area, 1)),
                &[(&format!("  {} more queued", lines.len() - QUEUE_ROWS), theme::FAINT)],
            );
        }
    }

    /// The list goes when it is done. A long one shows the part around the work in hand.
    fn draw_todos(&self, area: &mut Rect, buf: &mut Buffer) {
        let todos = &self.standing.todos;
        let Some(next) = todos.iter().position(|(_, status)| *status != TodoStatus::Completed) else { return };
        let rows = todos.len().min(TODO_ROWS).min(usize::from(area.height) / 4);
        let (place, first) = (
            draw::padded(draw::bottom(area, rows)),
            next.saturating_sub(usize::from(rows > 2)).min(todos.len() - rows),
        );
        let done = todos.iter().filter(|(_, status)| *status == TodoStatus::Completed).count();
        let mut progress = format!("{done} of {} done", todos.len());
        for ((words, status), row) in todos.iter().skip(first).zip(place.rows()) {
            let parts = match status {
                TodoStatus::Completed => [("✓ ", theme::GOOD), (&words[..], theme::FAINT)],
                TodoStatus::InProgress => [("● ", theme::ACCENT), (&words[..], theme::PLAIN)],
                TodoStatus::Pending => [("○ ", theme::FAINT), (&words[..], theme::FAINT)],
            };
            draw::spread(buf, row, &parts, &[(&std::mem::take(&mut progress), theme::FAINT)]);
        }
    }
}
