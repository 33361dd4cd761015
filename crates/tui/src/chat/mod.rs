//! The chat: one session's conversation, and the composer under it.

pub mod ask;
mod draw;
mod input;
mod menu;
mod returned;

use std::{path::Path, rc::Rc};

use cinnabar_composer::{Composer, Draft, Files, image_file};
use cinnabar_pager::Pager;
use cinnabar_protocol::{
    InputId, SessionId, Standing,
    chat::{Event, Tone},
    standing::Ask,
};

use self::{ask::Asking, menu::Menu, returned::Returned};
use crate::{
    app::INERT_MS,
    crew::{Crew, Who},
    flows::Tether,
    picker::Entry,
};

/// The name of a session that has had no prompt yet.
pub const READY: &str = "New session";

pub struct Chat {
    pub tether: Rc<Tether>,
    pub tie: Tie,
    /// Where the runner is, if that is another host.
    pub host: Option<String>,
    /// The conversation on screen, which may be a crewmate's.
    pub pager: Pager,
    pub crew: Crew,
    pub standing: Standing,
    pub composer: Composer,
    stash: Draft,
    /// What has been sent from here and may still wait, so that it can come back with its chips and images.
    pub sent: Vec<Sent>,
    pub returned: Option<Returned>,
    asking: Option<Asking>,
    menu: Menu,
    pub skills: Vec<Entry>,
    pub files: Option<Files>,
    pub view: View,
    /// When a key last went to the draft.
    pub typed_at: i64,
    stashed_at: Option<i64>,
    escaped_at: Option<i64>,
    is_after_prefix: bool,
    pub is_loading: bool,
    /// A successor is being made, so this session takes nothing more.
    pub is_clearing: bool,
    /// The height of the conversation in the last frame.
    rows: u16,
}

/// How the window stands with the session's runner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tie {
    /// Since then.
    Opening(i64),
    Attached,
    Parked,
    Lost,
}

pub struct Sent {
    pub id: InputId,
    pub draft: Draft,
    pub is_accepted: bool,
}

#[derive(Default)]
pub enum View {
    #[default]
    Chat,
    /// Nothing is folded, and keys are commands. It has the text that is being found.
    Transcript(String),
    Finding(Box<Composer>),
}

/// A dropped image's path becomes the image. It is a path at this terminal, wherever the session runs.
pub fn paste(
    composer: &mut Composer,
    words: &str,
    folder: &str,
    home: Option<&Path>,
    server: Option<&crate::app::Server>,
) -> Result<(), String> {
    let (folder, home) = server.map_or((folder, home), |server| (".", server.own_home.as_deref()));
    match image_file(words, folder.as_ref(), home).filter(|_| !composer.shown().starts_with(['!', '/'])) {
        Some(image) => composer.attach(image),
        None => composer.paste(words)?,
    }
    Ok(())
}

impl Chat {
    /// `standing` is a guess, which holds until the runner has spoken.
    pub fn new(tether: Rc<Tether>, standing: Standing) -> Self {
        let (pager, composer, stash, sent, asking, menu, skills, files, view, stashed_at) = Default::default();
        Self {
            tether,
            tie: Tie::Lost,
            host: None,
            pager,
            crew: Crew::default(),
            standing,
            composer,
            stash,
            sent,
            returned: None,
            asking,
            menu,
            skills,
            files,
            view,
            typed_at: 0,
            stashed_at,
            escaped_at: None,
            is_after_prefix: false,
            is_loading: false,
            is_clearing: false,
            rows: 0,
        }
    }

    pub fn id(&self) -> SessionId {
        self.tether.id
    }

    /// Nothing that is typed to a session that keeps no record may reach the disk either.
    pub fn is_private(&self) -> bool {
        !self.standing.is_recorded
    }

    pub fn has_met_runner(&self) -> bool {
        self.standing.pid != 0
    }

    pub fn is_working(&self) -> bool {
        self.standing.is_running && self.asking.is_none()
    }

    /// From when the open ask takes answers, if no draft is in its way.
    pub fn armed_at(&self) -> Option<i64> {
        self.asking
            .as_ref()
            .filter(|asking| asking.is_legible && self.composer.is_empty() && !self.crew.has_keys())
            .map(|asking| asking.shown_at.max(self.typed_at) + INERT_MS)
    }

    /// When a held digit becomes an answer.
    pub fn held_until(&self) -> Option<i64> {
        self.asking.as_ref()?.held.map(|(_, until)| until)
    }

    /// The draft and the stash, apart.
    pub fn take_drafts(&mut self) -> [Draft; 2] {
        [std::mem::take(&mut self.stash), self.composer.take()]
    }

    /// All that has been typed and not sent.
    pub fn unsent(&mut self) -> Draft {
        join(self.composer.take(), std::mem::take(&mut self.stash))
    }

    /// Whatever was in the composer is stashed.
    pub fn put_in_front(&mut self, draft: Draft) {
        self.stash = self.unsent();
        self.composer.set(draft);
    }

    pub fn take(&mut self, event: Event, now: i64) {
        match event {
            Event::Snapshot { page, draft, standing } => {
                self.tie = Tie::Attached;
                self.stand(*standing, now);
                self.write(None, Event::Snapshot { page, draft, standing: Box::default() });
            }
            Event::Standing(standing) => self.stand(*standing, now),
            Event::Unauthorised { prompts, answered } => self.give_back(&prompts, answered),
            Event::Parked => self.tie = Tie::Parked,
            Event::Crewmate { id, event } => self.write(Some(id), *event),
            event => self.write(None, event),
        }
    }

    /// Takes what an event adds to a conversation.
    fn write(&mut self, who: Who, event: Event) {
        let pager = self.pager_of(who);
        match event {
            Event::Snapshot { page, draft, .. } => {
                pager.show(page);
                draft.into_iter().for_each(|delta| pager.delta(delta));
            }
            Event::Items(items) => pager.push(items),
            Event::Delta(delta) => pager.delta(delta),
            Event::DraftEnded => pager.end_draft(),
            Event::Glimpse { call_id, text } => pager.glimpse(&call_id, text),
            Event::Trouble(words) => pager.say(Tone::Error, &words),
            _ => {}
        }
    }

    fn stand(&mut self, mut standing: Standing, now: i64) {
        self.crew.askers = standing.asks.iter().map(|ask| ask.asker.as_ref().map(|(id, _)| *id)).collect();
        let open = std::mem::take(&mut standing.asks).into_iter().next();
        let open = open.map(|open| Ask { reason: open.reason.replace(&format!(" {}/", standing.folder), " "), ..open });
        if open.as_ref() != self.asking.as_ref().map(|asking| &asking.ask) {
            if self.asking.as_ref().is_some_and(|asking| asking.is_writing) && !self.composer.is_empty() {
                self.stash = self.unsent();
                self.pager.say(
                    Tone::Info,
                    "That ask was settled elsewhere. What you had written is stashed; ctrl+s brings it back.",
                );
            }
            self.asking = open.map(|open| Asking::new(open, now));
        }
        let has_moved = standing.folder != self.standing.folder;
        let pager = self.pager_of(None);
        pager.set_running(standing.is_running);
        if has_moved || pager.is_empty() {
            pager.set_folder(&standing.folder);
        }
        self.standing = standing;
        self.follow_crew();
    }

    /// The link to the runner has closed.
    pub fn let_go(&mut self, now: i64) {
        let far = self.host.take().map(|host| format!("Lost the link to {host}. ↵ brings the session back."));
        let (tone, words) = match (self.tie, self.standing.is_recorded) {
            (_, false) => (Tone::Warning, "This session has ended, and no record of it was kept."),
            (Tie::Parked, _) => (Tone::Info, "This session is parked. ↵ brings it back."),
            _ if let Some(far) = &far => (Tone::Warning, &far[..]),
            _ => (Tone::Error, "This session's runner has crashed. ↵ brings it back with all that it recorded."),
        };
        self.tie = if self.tie == Tie::Parked { Tie::Parked } else { Tie::Lost };
        self.lose_crew(now);
        self.stand(
            Standing { is_running: false, is_paused: false, shells: Vec::new(), windows: 0, ..self.standing.clone() },
            now,
        );
        self.pager.end_draft();
        if !self.is_clearing {
            self.pager.say(tone, words);
        }
    }
}

pub fn join(first: Draft, second: Draft) -> Draft {
    match (first.is_empty(), second.is_empty()) {
        (true, _) => second,
        (_, true) => first,
        _ => first.join(second),
    }
}
