//! The entries that are held, built from items as they come.

use std::{
    collections::{HashMap, VecDeque},
    ops::Range,
};

use cinnabar_protocol::{
    chat::{Delta, Item, Logged, Page, Tone},
    row::BlockKind,
};
use serde_json::Map;

use crate::{
    call::{Call, Phase},
    entry::{Entry, Kind},
};

/// An entry's position. Older pages take lower ones, below zero if need be, so that no entry that is held moves.
pub type Id = i64;

/// The most reads that share a line.
const READS: u8 = 12;
/// How many entries stay when the older ones are shed.
const KEPT: usize = 1000;

#[derive(Default)]
pub struct Transcript {
    /// What is settled, then the blocks of the draft, then what the window has said since the draft began.
    entries: VecDeque<Entry>,
    first: Id,
    settled: usize,
    /// The number of each block of the draft.
    draft: Vec<usize>,
    /// The lowest and highest numbers of the records that have been taken.
    seqs: Option<(u64, u64)>,
    earlier: Option<u64>,
    /// Nothing older may be shown.
    is_cleared: bool,
    prompts: VecDeque<Id>,
    /// The calls that have not ended.
    open_calls: HashMap<String, Id>,
    /// News of calls that are on an older page.
    strays: HashMap<String, Vec<Logged>>,
    /// Entries before this one belong to turns that have ended.
    turn_start: Option<Id>,
    serial: u64,
}

impl Transcript {
    pub fn ids(&self) -> Range<Id> {
        self.first..self.id(self.entries.len())
    }

    /// The entries that are there to stay.
    pub fn settled(&self) -> Range<Id> {
        self.first..self.id(self.settled)
    }

    pub fn get(&self, id: Id) -> Option<&Entry> {
        self.entries.get(usize::try_from(id - self.first).ok()?)
    }

    fn get_mut(&mut self, id: Id) -> Option<&mut Entry> {
        self.entries.get_mut(usize::try_from(id - self.first).ok()?)
    }

    fn id(&self, index: usize) -> Id {
        self.first + index as Id
    }

    pub fn earlier(&self) -> Option<u64> {
        self.earlier
    }

    pub fn has_draft(&self) -> bool {
        !self.draft.is_empty()
    }

    pub fn is_in_ended_turn(&self, id: Id) -> bool {
        self.turn_start.is_some_and(|start| id < start)
    }

    /// The prompt that this entry is, or follows.
    pub fn prompt_of(&self, id: Id) -> Option<Id> {
        self.prompts.get(self.prompts.partition_point(|prompt| *prompt <= id).checked_sub(1)?).copied()
    }

    /// The reads that share a line with this entry, or else the entry alone.
    pub fn group(&self, id: Id) -> Range<Id> {
        let start = id - self.get(id).map_or(0, |entry| entry.rank.into());
        let others = (id + 1..).take_while(|id| self.get(*id).is_some_and(|entry| entry.rank > 0));
        start..others.last().unwrap_or(id) + 1
    }

    pub fn set_open(&mut self, id: Id, is_open: bool) {
        for id in self.group(id) {
            self.get_mut(id).into_iter().for_each(|entry| entry.is_open = is_open);
        }
    }

    pub fn overlaps(&self, page: &Page) -> bool {
        page.items.first().zip(self.seqs).is_some_and(|(first, (_, highest))| first.seq <= highest)
    }

    /// Drops everything.
    pub fn restart(&mut self, earlier: Option<u64>) {
        *self = Self { earlier, serial: self.serial, ..Self::default() };
    }

    /// Adds the items that are new, and tells whether one of them took away what was held.
    pub fn push(&mut self, items: Vec<Logged>) -> bool {
        let (highest, mut has_cleared) = (self.seqs.map(|(_, highest)| highest), false);
        for logged in items.into_iter().filter(|logged| Some(logged.seq) > highest) {
            if logged.item == Item::Cleared {
                self.restart(None);
                (self.is_cleared, has_cleared) = (true, true);
            }
            self.seqs = Some((self.seqs.map_or(logged.seq, |(lowest, _)| lowest), logged.seq));
            if let Item::Rewound { from, .. } = logged.item {
                has_cleared |= self.take_back(from);
            }
            self.take(logged);
        }
        if !self.has_draft() {
            self.settled = self.entries.len();
        }
        has_cleared
    }

    /// Drops the older entries of a long transcript. Paging back from the end of the log brings them again.
    pub fn shed(&mut self) {
        if self.settled < 2 * KEPT {
            return;
        }
        // No call is open where a record starts with one of these, so no ending is parted from its call.
        let is_start = |index: &usize| {
            let (before, entry) = (&self.entries[index - 1], &self.entries[*index]);
            (1..entry.seq).contains(&before.seq)
                && entry.rank == 0
                && !matches!(entry.kind, Kind::Notice(_) | Kind::Command { .. })
        };
        let Some(count) = (KEPT / 2..=self.settled - KEPT).rev().find(is_start) else { return };
        self.seqs = self.seqs.map(|(_, highest)| (self.entries[count].seq, highest));
        self.entries.drain(..count);
        (self.first, self.settled) = (self.id(count), self.settled - count);
        self.prompts.retain(|id| *id >= self.first);
        self.open_calls.retain(|_, id| *id >= self.first);
        self.strays.clear();
        (self.earlier, self.is_cleared) = (Some(Page::END), false);
    }

    /// Drops what came from the record `from` and later ones, and tells whether any of that was held.
    fn take_back(&mut self, from: u64) -> bool {
        // An older page may still bring some of it.
        self.seqs = self.seqs.map(|(lowest, highest)| (lowest.min(from), highest));
        self.strays.retain(|_, news| news.iter().all(|logged| logged.seq < from));
        let Some(start) = self.entries.iter().position(|entry| entry.seq >= from) else { return false };
        self.entries.drain(start..self.settled);
        self.settled = start;
        let end = self.id(start);
        self.prompts.retain(|id| *id < end);
        self.open_calls.retain(|_, id| *id < end);
        self.turn_start = Some(end);
        true
    }

    pub fn prepend(&mut self, mut page: Page) {
        if self.is_cleared {
            return;
        }
        page.items.retain(|logged| self.seqs.is_none_or(|(lowest, _)| logged.seq < lowest));
        let mut older = Self { earlier: page.earlier, serial: self.serial, ..Self::default() };
        older.push(page.items);
        for (call_id, news) in std::mem::take(&mut self.strays) {
            if older.open_calls.contains_key(&call_id) {
                news.into_iter().for_each(|logged| older.take(logged));
            } else {
                older.strays.entry(call_id).or_default().extend(news);
            }
        }
        self.first -= older.ids().end;
        self.settled += older.entries.len();
        older.entries.into_iter().rev().for_each(|entry| self.entries.push_front(entry));
        older.prompts.into_iter().rev().for_each(|id| self.prompts.push_front(self.first + id));
        for (call_id, id) in older.open_calls {
            self.open_calls.entry(call_id).or_insert(self.first + id);
        }
        self.turn_start = self.turn_start.or(older.turn_start.map(|id| self.first + id));
        self.seqs =
            older.seqs.map(|(lowest, highest)| (lowest, self.seqs.map_or(highest, |held| held.1))).or(self.seqs);
        (self.earlier, self.is_cleared) = (older.earlier, older.is_cleared);
        (self.strays, self.serial) = (older.strays, older.serial);
    }

    pub fn delta(&mut self, Delta { block, of, text }: Delta) {
        let held = self.draft.iter().position(|held| *held == block);
        let entry = match (held.and_then(|index| self.entries.get_mut(self.settled + index)), of) {
            (Some(entry), _) if entry.as_call().is_some() => return,
            (Some(entry), _) => return entry.grow(&text),
            (None, _) if text.is_empty() => return,
            (None, BlockKind::Text) => Entry::markdown(Kind::Reply(0), text, true),
            (None, BlockKind::Reasoning) => Entry::markdown(Kind::Reasoning, text, true),
            (None, BlockKind::ToolCall) => {
                let (call, source) = Call::new(text, &Map::new(), Phase::Drafted);
                Entry::call(call, source)
            }
        };
        self.insert(self.settled + self.draft.len(), entry);
        self.draft.push(block);
    }

    /// The items of the draft will take its entries' positions, so a reader who is in it stays in place.
    pub fn end_draft(&mut self) {
        self.entries.drain(self.settled..self.settled + self.draft.len());
        self.draft.clear();
    }

    pub fn glimpse(&mut self, call_id: &str, text: &str) {
        if let Some(&id) = self.open_calls.get(call_id) {
            self.change(id, |entry| entry.revise(|call, source| call.show(source, text, None)));
        }
    }

    pub fn say(&mut self, entry: Entry) {
        self.insert(self.entries.len(), entry);
        if !self.has_draft() {
            self.settled = self.entries.len();
        }
    }

    fn take(&mut self, logged: Logged) {
        if let Item::Asked { call_id } | Item::Started { call_id } | Item::Ended { call_id, .. } = &logged.item {
            return match self.open_calls.get(call_id) {
                Some(&id) => self.advance(id, logged),
                None => self.strays.entry(call_id.clone()).or_default().push(logged),
            };
        }
        let id = self.settled().end;
        let mut entry = match logged.item {
            Item::Prompt { text, images } => {
                self.prompts.push_back(id);
                Entry::prompt(text, images)
            }
            Item::Text { text } | Item::Reasoning { text } if text.trim().is_empty() => return,
            Item::Text { text } => Entry::markdown(Kind::Reply(logged.seq), text, false),
            Item::Reasoning { text } => Entry::markdown(Kind::Reasoning, text, false),
            Item::Call { call_id, tool, input } => {
                self.open_calls.insert(call_id, id);
                let (call, source) = Call::new(tool, &input, Phase::Queued);
                Entry::call(call, source)
            }
            Item::Shell { call_id, command } => {
                self.open_calls.insert(call_id, id);
                Entry::call(Call::shell(&command, logged.at), command)
            }
            Item::Command { line, text, failed } => Entry::command(&line, &text, failed),
            Item::Letter { heading, text } => Entry::letter(&heading, &text),
            Item::Notice { tone, text } => Entry::notice(tone, text),
            Item::Rewound { text, .. } => Entry::notice(Tone::Info, text),
            Item::TurnEnded { status, error } => {
                self.turn_start = Some(id);
                let Some(entry) = Entry::turn_end(status, error) else { return };
                entry
            }
            Item::Asked { .. } | Item::Started { .. } | Item::Ended { .. } | Item::Cleared | Item::Unknown => return,
        };
        entry.seq = logged.seq;
        self.insert(self.settled, entry);
        self.settled += 1;
    }

    fn insert(&mut self, index: usize, mut entry: Entry) {
        self.serial += 1;
        entry.serial = self.serial;
        self.entries.insert(index, entry);
    }

    fn change(&mut self, id: Id, change: impl FnOnce(&mut Entry)) {
        self.serial += 1;
        let serial = self.serial;
        if let Some(entry) = self.get_mut(id) {
            change(entry);
            entry.serial = serial;
        }
    }

    fn advance(&mut self, id: Id, logged: Logged) {
        let phase = match logged.item {
            Item::Ended { call_id, status, output, patch } => {
                self.open_calls.remove(&call_id);
                self.change(id, |entry| entry.revise(|call, source| call.end(source, status, &output, patch.as_ref())));
                return self.gather_reads(id);
            }
            Item::Asked { .. } => Phase::Asked,
            _ => Phase::Running(logged.at),
        };
        self.change(id, |entry| {
            if let Kind::Call(call) = &mut entry.kind {
                call.phase = phase;
            }
        });
    }

    /// Reads may end in any order, so those after this one may join it too.
    fn gather_reads(&mut self, from: Id) {
        for id in from.. {
            let before = self.get(id - 1).filter(|before| before.is_finished_read());
            let before = before.map(|before| (before.rank, before.is_open));
            let Some(entry) = self.get_mut(id).filter(|entry| entry.is_finished_read()) else { return };
            entry.rank =
                before.filter(|(_, is_open)| *is_open == entry.is_open).map_or(0, |(rank, _)| (rank + 1) % READS);
        }
    }
}
