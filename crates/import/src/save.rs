//! Putting one transcript in the store: as a new session, or as what is new to the one that it became before.

use std::path::{Path, PathBuf};

use cinnabar_os::{Clock, git, path};
use cinnabar_protocol::{Kind, Mode, SessionId};
use cinnabar_session::{
    Config, Entry, FORMAT, Header, Import, Meta, Record, Secrets, State, Todo,
    store::{Cursor, Lease, Result, Store, StoreError},
    text,
};

use crate::{
    Agent,
    conversation::{Conversation, Step, Timed},
    records::Writer,
};

const TITLE_CHARS: usize = 200;
const UUID_CHARS: usize = 36;

pub struct Importer<'a> {
    pub agent: Agent,
    pub store: &'a dyn Store,
    pub secrets: Secrets,
    /// For a transcript that names no folder.
    pub folder: &'a Path,
    pub clock: Clock,
}

pub struct Report {
    pub outcome: Outcome,
    /// What could not be read, and is left out.
    pub troubles: Vec<String>,
}

pub enum Outcome {
    Imported(Meta),
    /// The transcript had gone on, and the session has now followed it.
    Updated(Meta),
    /// Both had gone on, so the transcript is now a session beside that one.
    Parted(Meta, SessionId),
    Unchanged,
    /// It has no prompt, or is a sub-agent's.
    Empty,
    /// With the reason.
    Skipped(String),
}

/// A transcript, cut before each prompt.
struct Source<'a> {
    path: &'a Path,
    talk: &'a Conversation,
    turns: Vec<(String, &'a [Timed])>,
}

/// A stored session's last import.
struct Earlier {
    import: Import,
    has_gone_on: bool,
}

impl Source<'_> {
    /// How many turns the two start with alike.
    fn shares(&self, import: &Import) -> usize {
        self.turns.iter().zip(&import.turns).take_while(|(new, old)| new.0 == old.0).count()
    }
}

impl Importer<'_> {
    /// An error is the store's, and would meet the next transcript too.
    pub async fn import(&self, path: &Path) -> Result<Report> {
        let mut talk = match self.agent.read(path) {
            Ok(talk) => talk,
            Err(error) => return Ok(Report { outcome: Outcome::Skipped(error.to_string()), troubles: Vec::new() }),
        };
        let troubles = std::mem::take(&mut talk.troubles);
        if !talk.steps.iter().any(|(_, step)| matches!(step, Step::Prompt(_))) {
            let outcome = if troubles.is_empty() { Outcome::Empty } else { Outcome::Skipped(troubles.join("; ")) };
            return Ok(Report { outcome, troubles: Vec::new() });
        }
        let turns = talk.steps.chunk_by(|_, (_, next)| !matches!(next, Step::Prompt(_)));
        let turns = turns.map(|turn| (text::digest(&serde_json::to_vec(turn).unwrap_or_default()), turn)).collect();
        let outcome = match self.save(&Source { path, talk: &talk, turns }).await {
            Err(StoreError::InUse(id) | StoreError::Exists(id)) => {
                Outcome::Skipped(format!("its session {id} is open; close that, and import again"))
            }
            Err(error @ StoreError::Newer) => Outcome::Skipped(error.to_string()),
            outcome => outcome?,
        };
        Ok(Report { outcome, troubles })
    }

    async fn save(&self, source: &Source<'_>) -> Result<Outcome> {
        let (mut id, mut beside) = (self.id_of(source), None);
        loop {
            match self.earlier(id).await {
                Err(StoreError::NotFound(_)) => {
                    let meta = self.write(self.store.create(id).await?, source, false).await?;
                    return Ok(match beside {
                        Some(other) => Outcome::Parted(meta, other),
                        None => Outcome::Imported(meta),
                    });
                }
                Err(error) => return Err(error),
                // A transcript that has only lost turns takes none away.
                Ok(Some(earlier)) if source.shares(&earlier.import) == source.turns.len() => {
                    return Ok(Outcome::Unchanged);
                }
                Ok(Some(earlier)) if !earlier.has_gone_on => {
                    return self.write(self.store.open(id).await?.lease, source, true).await.map(Outcome::Updated);
                }
                Ok(other) => (beside, id) = (other.map(|_| id).or(beside), hashed(&id.to_string())),
            }
        }
    }

    /// The transcript's own id, if that is a UUID. The name of its file outlasts any damage, so it comes first.
    fn id_of(&self, source: &Source<'_>) -> SessionId {
        let name = source.path.file_name().unwrap_or_default().to_string_lossy();
        let in_name = text::tail(name.trim_end_matches(".zst").trim_end_matches(".jsonl"), UUID_CHARS).parse();
        let own = source.talk.id.clone().unwrap_or_else(|| source.path.display().to_string());
        in_name.or_else(|_| own.parse()).unwrap_or_else(|_| hashed(&format!("{} {own}", self.agent.name())))
    }

    /// `None` for a session that was never imported.
    async fn earlier(&self, id: SessionId) -> Result<Option<Earlier>> {
        let (mut before, mut has_gone_on) = (None, false);
        loop {
            let page = self.store.read_back(id, before).await?;
            for Entry { record, .. } in page.entries.into_iter().rev() {
                match record {
                    Record::Imported(import) => return Ok(Some(Earlier { import: *import, has_gone_on })),
                    // Opening it, naming it and reading it leave the conversation as it was.
                    Record::Input { .. } | Record::Queued(_) | Record::Replied(_) => has_gone_on = true,
                    other => has_gone_on |= other.is_boundary(),
                }
            }
            before = page.next;
            if before.is_none() {
                return Ok(None);
            }
        }
    }

    async fn write(&self, lease: Lease, source: &Source<'_>, exists: bool) -> Result<Meta> {
        let written = async {
            let (mut writer, mut turns) = match exists {
                true => self.go_on(lease.id, source).await?,
                false => (self.begin(source), Vec::new()),
            };
            for (digest, steps) in &source.turns[turns.len()..] {
                turns.push((digest.clone(), writer.state.seq + 1));
                writer.turn(steps);
            }
            self.finish(&mut writer, source, turns);
            let Writer { state, entries, blobs, .. } = writer;
            for bytes in blobs.into_values() {
                self.store.put_blob(lease, bytes).await?;
            }
            self.store.append_whole(lease, &entries).await?;
            let meta = Meta::of(lease.id, &state.carry);
            self.store.describe(lease, &meta, &state.carry.todos).await.map(|()| meta)
        };
        let (written, closed) = (written.await, self.store.close(lease).await);
        written.and_then(|meta| closed.map(|()| meta))
    }

    fn writer(&self, state: State, source: &Source<'_>) -> Writer<'_> {
        let began = source.talk.steps.iter().find_map(|(at, _)| *at).unwrap_or_else(|| self.clock.now());
        Writer::new(state, began, self.agent.name(), &self.secrets)
    }

    fn begin(&self, source: &Source<'_>) -> Writer<'_> {
        let mut writer = self.writer(State::default(), source);
        let named = source.talk.folder.as_ref().map(PathBuf::from).filter(|folder| folder.is_absolute());
        let folder = path::resolve(named.as_deref().unwrap_or(self.folder));
        writer.stage(Record::Created(Header {
            owner: None,
            format: FORMAT,
            created_at: writer.at,
            forked_from: None,
            descent: None,
        }));
        // What the other agent was allowed is not carried over.
        writer.stage(Record::Configured(Config {
            folder: folder.to_string_lossy().into_owned(),
            project: git::project_root(&folder).to_string_lossy().into_owned(),
            model: String::new(),
            effort: None,
            reasoning: None,
            mode: Mode::Default,
            kind: Kind::Oculus,
            lean: false,
            toolset: None,
            switches: Default::default(),
            agent: None,
        }));
        writer
    }

    /// Rewinds the stored session to the last turn that the transcript still has, and returns the turns that stay.
    async fn go_on(&self, id: SessionId, source: &Source<'_>) -> Result<(Writer<'_>, Vec<(String, u64)>)> {
        // It may have gone on before the lease was taken.
        let earlier = self.earlier(id).await?.filter(|earlier| !earlier.has_gone_on).ok_or(StoreError::InUse(id))?;
        let shared = source.shares(&earlier.import);
        let mut turns = earlier.import.turns;
        let (from, mut now, mut then) = (turns.get(shared).map(|(_, seq)| *seq), State::default(), None);
        let mut cursor = Some(Cursor::default());
        while let Some(place) = cursor {
            let page = self.store.read(id, place).await?;
            for entry in page.entries {
                if then.is_none() && from.is_some_and(|from| entry.seq >= from) {
                    then = Some(now.clone());
                }
                now.apply(entry);
            }
            cursor = page.next;
        }
        let rewound = then.zip(from).map(|(then, from)| now.rewound(then, from, turns.len() - shared));
        let mut writer = self.writer(now, source);
        writer.at = source.turns.get(shared).and_then(|(_, steps)| steps.first()?.0).unwrap_or(writer.at);
        rewound.into_iter().for_each(|boundary| writer.stage(Record::Boundary(Box::new(boundary))));
        turns.truncate(shared);
        Ok((writer, turns))
    }

    fn finish(&self, writer: &mut Writer<'_>, source: &Source<'_>, turns: Vec<(String, u64)>) {
        let (agent, talk) = (self.agent.name(), source.talk);
        if let Some(title) = talk.title.as_ref().filter(|_| writer.state.carry.title.is_none()) {
            writer.stage(Record::Titled(text::headline(&text::one_line(&writer.mask(title)), TITLE_CHARS)));
        }
        writer.stage(Record::Note(format!(
            "The conversation so far took place in {agent}, with other tools. Call only the tools that you have now, \
             and read a file again before you edit it."
        )));
        let todos = talk.todos.iter().map(|todo| Todo { content: writer.mask(&todo.content), status: todo.status });
        let (todos, source) = (todos.collect(), writer.mask(&source.path.to_string_lossy()));
        writer.stage(Record::Imported(Box::new(Import { agent: agent.to_owned(), source, turns, todos })));
    }
}

fn hashed(words: &str) -> SessionId {
    text::digest(words.as_bytes()).parse().expect("a digest has the 32 digits of a UUID")
}
