//! One run of a crewmate: it waits for a place, takes one turn, and reports. Its session is open only meanwhile.

use std::{sync::Arc, time::Duration};

use cinnabar_protocol::{
    ErrorClass, Failure, SessionId,
    crew::{MateState, Spent},
};
use cinnabar_session::{
    Block, Message, Record, State,
    crew::{Letter, LetterKind, Mate},
    text,
};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{WIDTH, post::letter, review};
use crate::{Runner, Session, hooks::Event};

/// The whole of a longer report is in the crewmate's log.
pub const REPORT_BYTES: usize = 256 * 1024;
/// Long enough for the threads that the crew kept busy to have ended, and let go of the memory that each caches.
const TRIM_DELAY: Duration = Duration::from_secs(3);
const RESTARTED: &str = "Cinnabar was restarted while you worked. Go on from where you were.";

/// How a run has ended.
#[derive(Default)]
struct Ending {
    failure: Option<Failure>,
    answer: String,
    /// Sentences on what it leaves behind.
    remains: Vec<String>,
    /// How many turns its log has ended, and what they have used. Absent if it never opened.
    tally: Option<(u64, Spent)>,
}

pub async fn run(lead: Arc<Session>, id: SessionId, stop: CancellationToken) {
    if let Some(mate) = lead.roll(|crew| crew.mate(id).cloned()) {
        let ending = work(&lead, &mate, &stop).await.unwrap_or_else(|why| {
            let class = if stop.is_cancelled() { ErrorClass::Interrupt } else { ErrorClass::Load };
            Ending { failure: Some(Failure::new(class, format!("{why:#}"))), ..Ending::default() }
        });
        lead.report(mate, ending).await;
    }
    lead.dismiss(id);
    if !lead.has_crew_at_work() {
        drop(lead);
        tokio::time::sleep(TRIM_DELAY).await;
        cinnabar_os::machine::release_memory();
    }
}

async fn work(lead: &Arc<Session>, mate: &Mate, stop: &CancellationToken) -> anyhow::Result<Ending> {
    let places = lead.crew.places.get_or_init(|| {
        cinnabar_os::machine::share_heaps();
        std::array::from_fn(|_| Arc::new(Semaphore::new(WIDTH)))
    });
    let places = &places[(mate.descent.depth as usize).clamp(1, places.len()) - 1];
    let Some(_place) = stop.run_until_cancelled(places.acquire()).await else { anyhow::bail!("it had not started") };
    // Boxed, so that a crewmate that waits for its place takes next to no memory.
    Box::pin(async {
        let mate = &lead.displaced(mate).unwrap_or_else(|| mate.clone());
        let mut runner = lead.outfit(mate.clone(), stop.clone()).await?;
        lead.hands().entry(mate.id).and_modify(|hand| hand.session = Some(Arc::clone(runner.session())));
        // The lead's mode can have changed while the log was read.
        let ending = match lead.reguard_one(runner.session()) {
            Ok(()) => Ok(runner.take_turn(mate).await),
            Err(why) => Err(why),
        };
        runner.close().await;
        ending
    })
    .await
}

impl Runner {
    async fn take_turn(&mut self, mate: &Mate) -> Ending {
        let session = Arc::clone(&self.session);
        let journal = &session.journal;
        let (failure, answer) = if journal.read(|state| state.carry.turns_ended > mate.reported) {
            // The runner died between this turn's end and its report.
            journal.read(|state| (state.carry.failure.clone(), last_answer(state)))
        } else {
            session.cut_calls().into_iter().for_each(|result| journal.stage(Record::ToolEnded(result)));
            if session.unread(|letter| letter.wakes).is_empty() {
                journal.stage(Record::Note(RESTARTED.to_owned()));
            }
            let (_, outcome) = self.turn(Vec::new()).await;
            (outcome.error, outcome.answer.unwrap_or_else(|| journal.read(last_answer)))
        };
        let mut remains = Vec::new();
        if let Some(receipt) = mate.review_receipt.as_ref().filter(|_| failure.is_none()) {
            remains.push(review::file(session.lead(), receipt.as_ref(), &answer).await);
        }
        if let Some(worktree) = &mate.worktree {
            // Parking waits for this.
            let changes = match session.lead().is_closing() {
                true => String::new(),
                false => session
                    .tools
                    .worktrees
                    .changes()
                    .await
                    .unwrap_or_else(|why| format!("Its changes are unknown: {why:#}.")),
            };
            remains
                .push(format!("Its worktree stays at {}, on the branch {}. {changes}", worktree.path, worktree.branch));
        }
        let tally = Some(journal.read(|state| (state.carry.turns_ended, state.carry.totals.spent())));
        Ending { failure, answer, remains, tally }
    }
}

/// The text of the last reply that had any.
fn last_answer(state: &State) -> String {
    let words = |message: &Message| {
        let Message::Assistant { blocks, .. } = message else { return None };
        let texts =
            blocks.iter().filter_map(|block| if let Block::Text { text, .. } = block { Some(&text[..]) } else { None });
        Some(Vec::from_iter(texts).join("\n\n")).filter(|text| !text.is_empty())
    };
    state.transcript.messages().iter().rev().find_map(words).unwrap_or_default()
}

impl Session {
    /// Records the end of a run and its report in one commit.
    async fn report(&self, mate: Mate, Ending { failure, answer, mut remains, tally }: Ending) {
        let stopped_by = self.hands().get_mut(&mate.id).and_then(|hand| hand.stopped_by.take());
        let (state, reason) = match failure {
            None => (MateState::Finished, None),
            Some(failure) if failure.class != ErrorClass::Interrupt => (MateState::Failed, Some(cause(&failure))),
            Some(_) if stopped_by.is_none() && self.is_closing() => {
                (MateState::Interrupted, Some("the session was closed".to_owned()))
            }
            Some(_) => {
                (MateState::Stopped, Some(stopped_by.clone().unwrap_or_else(|| "the user refused a call".to_owned())))
            }
        };
        let details = || json!({"agent_id": mate.id, "name": mate.name, "role": mate.descent.role, "status": state, "report": answer});
        let heard = self.fire_at_end(Event::CrewmateEnd, &mate.descent.role, details, &self.halt).await;
        remains.extend(heard.context);
        if state != MateState::Finished && !self.is_closing() {
            self.stop_below(Some(mate.id), &format!("{}, which launched it, has ended", mate.label()));
        }

        // Nothing is awaited from here until all is staged, so no letter can come between.
        let (id, label, parent) = (mate.id, mate.label().to_owned(), mate.descent.parent);
        let unread = self.roll(|crew| crew.post.iter().filter(|letter| letter.to == id && letter.wakes).count());
        let goes_on = unread > 0 && state == MateState::Finished && stopped_by.is_none();
        let (to, gone) = match self.roll(|crew| crew.mate(parent).filter(|parent| !parent.is_running()).cloned()) {
            Some(gone) => (self.id(), Some(gone)),
            None => (parent, None),
        };
        remains.extend(
            gone.map(|gone| format!("This comes to you since {}, which launched it, has ended.", gone.label())),
        );
        if unread > 0 && !goes_on {
            remains.push(format!("It has not read {}, and will if it is resumed.", text::count(unread, "message")));
        }
        let heading = match (&reason, state) {
            (None, _) => format!("Report from {label} ({id})"),
            (Some(why), MateState::Failed) => format!("{label} ({id}) has failed: {why}. A message resumes it."),
            (Some(why), _) if why.starts_with(state.word()) => {
                format!("{label} ({id}) was {why}. A message resumes it.")
            }
            (Some(why), _) => format!("{label} ({id}) was {}: {why}. A message resumes it.", state.word()),
        };
        let said = match text::abridge(answer.trim(), REPORT_BYTES) {
            words if reason.is_some() && !words.is_empty() => format!("Its last words: {words}"),
            words => words,
        };
        if let Some(worktree) = mate.worktree.as_ref().filter(|_| to != self.id()) {
            let heading =
                format!("{label} has left its worktree at {}, on the branch {}.", worktree.path, worktree.branch);
            self.post(
                Letter { wakes: false, ..letter(None, self.id(), LetterKind::Notice, heading, String::new()) },
                None,
                None,
            );
        }
        let text = Vec::from_iter([said].into_iter().chain(remains).filter(|part| !part.is_empty())).join("\n\n");
        let wakes = matches!(state, MateState::Finished | MateState::Failed);
        let (reported, spent) = tally.unwrap_or((mate.reported, mate.spent));
        let mate = match goes_on {
            true => Mate { reported, spent, ..mate },
            false => Mate { state, reason, reported, spent, ended_at: Some(self.journal.now()), ..mate },
        };
        if !self.settle_errand(&mate, &answer, &text) {
            self.post(Letter { wakes, ..letter(Some(id), to, LetterKind::Report, heading, text) }, None, None);
        }
        self.enrol(mate);
        // What it has spent is on the roll from here on.
        self.hands().entry(id).and_modify(|hand| hand.session = None);
        if let Err(error) = self.journal.commit().await {
            tracing::warn!(%error, "a crewmate's report waits for the next commit");
        }
    }
}

/// Without the advice, which is for someone at a command line.
fn cause(failure: &Failure) -> String {
    let end = failure.message.find("continue with -c").and_then(|advice| failure.message[..advice].rfind("; "));
    failure.message[..end.unwrap_or(failure.message.len())].to_owned()
}
