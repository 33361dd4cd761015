//! A view of a conversation: what it holds, and where its reader is.

mod copy;
mod draw;
mod find;
mod select;

use cinnabar_protocol::chat::{Delta, Logged, Page, Tone};
use ratatui::layout::Rect;

use self::{find::Search, select::Selection};
use crate::{
    entry::{Entry, Kind},
    sheet::{Cursor, Place, Point, Sheet},
    transcript::Id,
};

/// A conversation that can be drawn, scrolled, searched and copied from.
pub struct Pager {
    sheet: Sheet,
    /// Where it was last drawn.
    area: Rect,
    /// Absent while the view follows the end.
    scrolled: Option<Scrolled>,
    is_near_top: bool,
    search: Option<Search>,
    selection: Option<Selection>,
    picked: Option<Id>,
}

#[derive(Clone, Copy)]
struct Scrolled {
    /// Only the reader changes this, so a resize and its undoing show the same rows.
    top: Place,
    /// The end of the transcript when the reader left it.
    seen: Id,
}

impl Default for Pager {
    fn default() -> Self {
        let (sheet, area) = (Sheet::default(), Rect::ZERO);
        let mut pager =
            Self { sheet, area, scrolled: None, is_near_top: false, search: None, selection: None, picked: None };
        // It may be scrolled or searched before it is first drawn.
        pager.resize(Rect::new(0, 0, 80, 24));
        pager
    }
}

impl Pager {
    /// Takes the newest page, and ends any draft. A page that overlaps what is held adds to it; another replaces it.
    pub fn show(&mut self, page: Page) {
        self.end_draft();
        if !self.sheet.transcript.overlaps(&page) {
            self.sheet.transcript.restart(page.earlier);
            self.forget_places();
        }
        self.push(page.items);
    }

    /// The cursor of the page before what is held.
    pub fn earlier(&self) -> Option<u64> {
        self.sheet.transcript.earlier()
    }

    /// Takes an older page.
    pub fn prepend(&mut self, page: Page) {
        self.sheet.transcript.prepend(page);
        self.is_near_top = false;
    }

    /// Whether the last frame was near the top of what is held, and there is more above.
    pub fn wants_earlier(&self) -> bool {
        self.is_near_top && self.earlier().is_some()
    }

    /// Takes new items. Those of records that are held already are passed over. While no one reads further up,
    /// the oldest make way.
    pub fn push(&mut self, items: Vec<Logged>) {
        if self.is_following() && self.search.is_none() && self.selection.is_none() && self.picked.is_none() {
            self.sheet.transcript.shed();
        }
        let draft_start = self.sheet.transcript.settled().end;
        if self.sheet.transcript.push(items) {
            self.forget_places();
        }
        // They go before a draft, which takes a reader who is in it along.
        if let Some(Scrolled { top: Place { cursor, .. }, .. }) = &mut self.scrolled
            && self.sheet.transcript.has_draft()
            && cursor.id >= draft_start
        {
            cursor.id += self.sheet.transcript.settled().end - draft_start;
        }
    }

    pub fn delta(&mut self, delta: Delta) {
        self.sheet.transcript.delta(delta);
    }

    pub fn end_draft(&mut self) {
        self.sheet.transcript.end_draft();
    }

    /// Shows the latest output of a running call.
    pub fn glimpse(&mut self, call_id: &str, text: String) {
        self.sheet.transcript.glimpse(call_id, &text);
    }

    /// Adds a notice that only this window shows.
    pub fn say(&mut self, tone: Tone, text: &str) {
        self.sheet.transcript.say(Entry::notice(tone, text.to_owned()));
    }

    /// Sets whether a runner is at work. If none is, a call that has not ended never will.
    pub fn set_running(&mut self, is_running: bool) {
        self.sheet.is_running = is_running;
    }

    /// Sets the folder under which paths are shown as relative.
    pub fn set_folder(&mut self, folder: &str) {
        self.sheet.set_folder(folder);
    }

    pub fn is_empty(&self) -> bool {
        self.sheet.transcript.ids().is_empty()
    }

    /// Scrolls down, or up if `rows` is negative. The pinned prompt covers a row, so a page is less than the height.
    pub fn scroll(&mut self, rows: i32) {
        let Some(top) = self.top() else { return };
        let distance = rows.unsigned_abs() as usize;
        let top = if rows < 0 { self.sheet.up(top, distance) } else { self.sheet.down(top, distance) };
        self.move_to(top);
    }

    pub fn to_top(&mut self) {
        if let Some(first) = self.sheet.first() {
            self.move_to(first);
        }
    }

    /// Keeps the view where it is when more is pushed.
    pub fn stay(&mut self) {
        let seen = self.sheet.transcript.ids().end;
        self.scrolled = self.top().map(|top| Scrolled { top: self.sheet.place(top), seen });
    }

    pub fn to_end(&mut self) {
        self.scrolled = None;
    }

    pub fn is_following(&self) -> bool {
        self.scrolled.is_none()
    }

    /// How many entries have come since the reader left the end.
    pub fn unseen(&self) -> usize {
        self.scrolled.map_or(0, |scrolled| (scrolled.seen..self.sheet.transcript.ids().end).count())
    }

    /// Unfolds everything, or folds it again.
    pub fn set_detailed(&mut self, is_detailed: bool) {
        self.sheet.is_detailed = is_detailed;
        // Folding may have brought the end into view.
        if self.top() >= self.last_top() {
            self.to_end();
        }
    }

    pub fn is_detailed(&self) -> bool {
        self.sheet.is_detailed
    }

    /// Focuses a later prompt or reply, or an earlier one if `step` is negative. Past the last, none is focused.
    pub fn pick(&mut self, step: i32) {
        let Some(skipped) = (step.unsigned_abs() as usize).checked_sub(1) else { return };
        let bottom = self.view().last().map(|(cursor, _)| cursor.id);
        let (transcript, ids) = (&self.sheet.transcript, self.sheet.transcript.settled());
        let is_message =
            |id: &Id| transcript.get(*id).is_some_and(|it| matches!(it.kind, Kind::Prompt | Kind::Reply(_)));
        self.picked = if step < 0 {
            let end = self.picked.or(bottom.map(|id| ids.end.min(id + 1))).unwrap_or(ids.end);
            (ids.start..end).rev().filter(is_message).take(skipped + 1).last().or(self.picked)
        } else {
            let Some(picked) = self.picked else { return };
            (picked + 1..ids.end).filter(is_message).nth(skipped)
        };
        match self.picked {
            Some(id) => self.reveal(Point { id, at: 0 }),
            None => self.to_end(),
        }
    }

    /// The source of the focused prompt or reply.
    pub fn picked(&self) -> Option<String> {
        Some(self.sheet.transcript.get(self.picked?)?.source.clone())
    }

    pub fn unpick(&mut self) {
        self.picked = None;
    }

    fn forget_places(&mut self) {
        (self.scrolled, self.search, self.selection, self.picked) = (None, None, None, None);
        self.is_near_top = false;
    }

    fn height(&self) -> usize {
        self.area.height.into()
    }

    /// The top row of a view that follows the end.
    fn last_top(&mut self) -> Option<Cursor> {
        let last = self.sheet.last()?;
        Some(self.sheet.up(last, self.height() - 1))
    }

    /// A place in a draft is kept when the draft ends, for the items that are about to fill it.
    fn top(&mut self) -> Option<Cursor> {
        self.scrolled.and_then(|scrolled| self.sheet.find(scrolled.top)).or_else(|| self.last_top())
    }

    /// Puts a row at the top, or follows the end if that would then be in view.
    fn move_to(&mut self, top: Cursor) {
        let seen = self.scrolled.map_or(self.sheet.transcript.ids().end, |scrolled| scrolled.seen);
        self.scrolled = (Some(top) < self.last_top()).then(|| Scrolled { top: self.sheet.place(top), seen });
    }

    /// Scrolls to a point that is out of view, leaving some rows above it for context.
    fn reveal(&mut self, point: Point) {
        let Some(cursor) = self.sheet.locate(point) else { return };
        let view = self.view();
        let covered = view.first().and_then(|(top, _)| self.pinned(*top)).is_some();
        if !view.iter().skip(covered.into()).any(|(shown, _)| *shown == cursor) {
            let top = self.sheet.up(cursor, self.height() / 3);
            self.move_to(top);
        }
    }

    /// Folds or unfolds an entry, and keeps what is above it where it is.
    fn set_open(&mut self, id: Id, is_open: bool) {
        let top = self.top().map(|top| self.sheet.place(top));
        self.sheet.transcript.set_open(id, is_open);
        if let Some(top) = top.and_then(|top| self.sheet.find(top)) {
            self.move_to(top);
        }
    }
}
