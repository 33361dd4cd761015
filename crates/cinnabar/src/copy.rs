//! `cinnabar sessions copy`: from the files to a database, or back.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Context, Result, bail};
use cinnabar_os::git;
use cinnabar_protocol::SessionId;
use cinnabar_runner::{Refusal, World, find_session};
use cinnabar_session::{
    Carry, Entry, Meta,
    store::{Cursor, Lease, Query, Store, StoreError, Summary},
    text,
};
use clap::{Args, ValueEnum};

use crate::{console, stores};

#[derive(Args)]
pub struct Arguments {
    /// Their ids, starts of ids or titles; with none, this project's sessions
    #[arg(value_name = "ID", conflicts_with = "all")]
    names: Vec<String>,
    /// Which way they go; the database is that of --store or CINNABAR_STORE
    #[arg(long, value_enum, ignore_case = true)]
    to: Side,
    /// Copy every project's sessions
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Side {
    Database,
    Files,
}

pub async fn run(Arguments { names, to, all }: Arguments, world: &World) -> Result<(), Refusal> {
    if world.home.database.is_none() {
        return Err(Refusal::usage("name the database with CINNABAR_STORE or --store"));
    }
    let (files, database) = (stores::open(None, &world.home)?, Arc::clone(&world.store));
    let (from, to) = match to {
        Side::Database => (files, database),
        Side::Files => (database, files),
    };
    let project = (!all).then(|| git::project_root(&world.folder).to_string_lossy().into_owned());
    let mut sessions = match names.is_empty() {
        true => from.list(Query { project, only_used: true, ..Query::default() }).await?,
        false => Vec::new(),
    };
    for name in &names {
        sessions.push(find_session(&*from, name, &world.folder).await?);
    }
    if sessions.is_empty() && !all {
        return Err(Refusal::load("this project has no sessions to copy that way; --all copies every project's"));
    }

    let (mut copied, mut refused) = (0, 0);
    for session in &sessions {
        let id = session.meta.id;
        match copy(&*from, &*to, session, true).await {
            Ok(0) => {}
            Ok(records) => {
                copied += 1;
                let note = if session.live { "; it is live, so copy it again later" } else { "" };
                console::print(&format!("{id}  {}{note}\n", text::count(records, "record"))).map_err(Refusal::load)?;
            }
            // Every other session would meet the same.
            Err(error) if is_the_stores(&error) => return Err(Refusal::load(error)),
            Err(error) => {
                refused += 1;
                console::say(&format!("{id} is not copied: {error:#}"));
            }
        }
    }
    let (copied_words, unchanged) = (text::count(copied, "session"), sessions.len() - copied - refused);
    console::print(&format!("Copied {copied_words}; {unchanged} had nothing new.\n")).map_err(Refusal::load)?;
    match refused {
        0 => Ok(()),
        _ => Err(Refusal::load(format!("{} could not be copied", text::count(refused, "session")))),
    }
}

fn is_the_stores(error: &anyhow::Error) -> bool {
    use StoreError::{Down, Full, Unavailable};
    matches!(error.downcast_ref(), Some(Down { .. } | Full(_) | Unavailable { .. }))
}

/// Returns how many records were new there.
async fn copy(from: &dyn Store, to: &dyn Store, session: &Summary, is_lead: bool) -> Result<usize> {
    let id = session.meta.id;
    let (lease, is_new) = match to.create(id).await {
        Err(StoreError::Exists(_)) => (to.open(id).await.map(|opened| opened.lease), false),
        created => (created, true),
    };
    let lease = match lease {
        Err(StoreError::InUse(_)) => bail!("it is open in the other store; copy it once that run has ended"),
        lease => lease?,
    };
    let copied = async {
        let mut records = extend(from, to, lease, is_new, session.modified_at).await?;
        if is_lead {
            let (from, to) = (from.crew(id), to.crew(id));
            for mate in from.list(Query::default()).await? {
                let copied = Box::pin(copy(&*from, &*to, &mate, false)).await;
                records += copied.with_context(|| format!("its crewmate {}", mate.meta.id))?;
            }
        }
        anyhow::Ok(records)
    };
    let (copied, closed) = (copied.await, to.close(lease).await);
    copied.and_then(|records| Ok(closed.map(|()| records)?))
}

/// Adds what the copy lacks at its end. Nothing is written before all that it has is found to be the same.
async fn extend(from: &dyn Store, to: &dyn Store, lease: Lease, is_new: bool, modified_at: i64) -> Result<usize> {
    let id = lease.id;
    let mut copy = Reader { store: to, id, read: VecDeque::new(), next: (!is_new).then(Cursor::default) };
    let (mut cursor, mut carry, mut records, mut last) = (Some(Cursor::default()), Carry::default(), 0, 0);
    while let Some(place) = cursor {
        let (page, mut fresh) = (from.read(id, place).await?, Vec::new());
        page.damage.iter().for_each(|damage| console::say(&format!("warning: a damaged record is left out: {damage}")));
        for entry in page.entries {
            carry.apply(&entry.record);
            last = entry.seq;
            match copy.at_or_after(entry.seq).await? {
                Some(own) if own.seq == entry.seq && *own != entry => bail!(
                    "its two logs differ from record {}, since it has gone on in both stores; continue one with --fork \
                     and copy that, or delete one",
                    entry.seq
                ),
                Some(_) => {}
                None => fresh.push(entry),
            }
        }
        for image in fresh.iter().flat_map(|entry| entry.record.images()) {
            if let Some(bytes) = from.blob(id, &image.blob).await? {
                to.put_blob(lease, bytes).await?;
            }
        }
        if !fresh.is_empty() {
            to.transcribe(lease, &fresh, modified_at).await?;
        }
        (records, cursor) = (records + fresh.len(), page.next);
    }
    // Even with nothing new, since a copy may have been cut short just here. One that has got further speaks for itself.
    if copy.at_or_after(last + 1).await?.is_none() {
        to.describe(lease, &Meta::of(id, &carry), &carry.todos).await?;
    }
    Ok(records)
}

struct Reader<'a> {
    store: &'a dyn Store,
    id: SessionId,
    read: VecDeque<Entry>,
    next: Option<Cursor>,
}

impl Reader<'_> {
    /// The first entry whose number is at least `seq`. Damage may have taken that very one.
    async fn at_or_after(&mut self, seq: u64) -> Result<Option<&Entry>> {
        loop {
            while self.read.pop_front_if(|entry| entry.seq < seq).is_some() {}
            let Some(place) = self.next.filter(|_| self.read.is_empty()) else { return Ok(self.read.front()) };
            let page = self.store.read(self.id, place).await?;
            (self.read, self.next) = (page.entries.into(), page.next);
        }
    }
}
