//! `cinnabar run`: a prompt, or rows of input, carried out in this process.

use std::{
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use cinnabar_os::{file, signal::Signal};
use cinnabar_protocol::{ErrorClass, InputId, Outcome, Row, SessionId, Status, rpc};
use cinnabar_runner::{Host, Launch, Refusal, Runner, Session, World, rpc::Line};
use tokio::sync::mpsc;

use crate::{
    FAILED,
    args::{Format, Run},
    console::{self, Console},
    launch,
    signals::Stopper,
};

const MAX_INPUT_BYTES: u64 = 32 * 1024 * 1024;
/// A caller that leaves standard input open by mistake should learn why nothing happens.
const INPUT_PATIENCE: Duration = Duration::from_secs(3);

/// Where the work comes from.
enum Source {
    Prompt(String),
    /// The first row, and the rest.
    Rows(Line, mpsc::Receiver<Line>),
    /// No turn runs. The files go back to before this prompt.
    Restore(InputId),
}

pub async fn run(args: Run, move_here: bool, world: &World) -> Result<u8, Refusal> {
    let Run { words, prompt, format, partial, input, options } = args;
    if partial && format != Format::Rows {
        return Err(Refusal::usage("--partial needs --format rows"));
    }
    let (mut launch, bad_schema) = launch::resolve(options, move_here)?;
    let restore = launch.restore_files.take();
    if let Some(error) = bad_schema {
        return Err(Refusal::usage(format!("--schema is not a JSON Schema: {}", error.message)));
    }
    let source = async {
        Ok(if let Some(id) = restore {
            if prompt.is_some() || !words.is_empty() {
                console::say("warning: --restore-files only restores files, so the prompt is not sent");
            }
            Some(Source::Restore(InputId(id)))
        } else if input.is_some() {
            first_row().await?
        } else {
            Some(prompt_of(prompt.unwrap_or(words.join(" ")), &launch).await?)
        })
    };
    carry_out(&launch, source, (format, partial), input.is_some(), world).await
}

/// Runs exactly this prompt, and reads no standard input.
pub async fn one_prompt(launch: &Launch, prompt: String, format: Format, world: &World) -> Result<u8, Refusal> {
    carry_out(launch, async { Ok(Some(Source::Prompt(prompt))) }, (format, false), false, world).await
}

async fn carry_out(
    launch: &Launch,
    source: impl Future<Output = Result<Option<Source>, Refusal>>,
    (format, partial): (Format, bool),
    reads_rows: bool,
    world: &World,
) -> Result<u8, Refusal> {
    let stopper = Stopper::listen().map_err(Refusal::load)?;
    let console =
        Console::new(format, partial, reads_rows, world.clock, stopper.halt.clone()).map_err(Refusal::load)?;
    let (console, mut warnings) = (Arc::new(console), Vec::new());
    let opening = async {
        let Some(source) = source.await? else { return Ok(None) };
        let runner =
            Runner::open_headless(launch, world, Arc::clone(&console) as _, stopper.halt.clone(), &mut warnings)
                .await?;
        Ok::<_, Refusal>(Some((runner, source)))
    };
    let unstarted = |outcome: Outcome| {
        show(&console, &stopper, SessionId::generate(), 1, outcome);
        Ok(FAILED)
    };
    let worked = match stopper.halt.run_until_cancelled(opening).await {
        Some(Ok(Some((runner, source)))) => work(runner, source, &console, &stopper).await,
        Some(Ok(None)) => Ok(0),
        Some(Err(Refusal(failure))) => {
            warnings.iter().for_each(|warning| console::say(&format!("warning: {warning}")));
            if failure.class == ErrorClass::Option || format == Format::Text {
                return Err(Refusal(failure));
            }
            console::say(&failure.message);
            unstarted(Outcome::new(
                if failure.class == ErrorClass::Auth { Status::Failed } else { Status::Refused },
                Some(failure),
            ))
        }
        None if reads_rows => Ok(FAILED),
        None => unstarted(Outcome::new(Status::Interrupted, None)),
    };
    stopper.leave(console.finish(), worked).await
}

/// Runs turns until there is no more input, and returns the exit code of the last.
async fn work(mut runner: Runner, source: Source, console: &Console, stopper: &Stopper) -> Result<u8, Refusal> {
    let (id, mut code, mut last) = (runner.session().id(), 0, None);
    let feeding = match source {
        Source::Prompt(prompt) => {
            runner.only(prompt).await.map(|()| None).map_err(|error| Refusal::usage(error.message))?
        }
        Source::Rows(first, rest) => Some(tokio::spawn(feed(Arc::clone(runner.session()), first, rest))),
        Source::Restore(prompt) => return restore(runner, prompt, console, stopper).await,
    };
    while let Some((turn, outcome)) = runner.next_turn().await {
        code = if outcome.status == Status::Completed { 0 } else { FAILED };
        if !runner.has_more() {
            last = Some((turn, outcome));
            break;
        }
        show(console, stopper, id, turn, outcome);
    }
    // Closed first, so that whoever reads the last outcome finds the session free and its processes gone.
    let fenced = runner.session().fenced().filter(|_| last.is_none());
    runner.close().await;
    fenced.map_or(Ok(()), Err)?;
    last.into_iter().for_each(|(turn, outcome)| show(console, stopper, id, turn, outcome));
    match feeding.filter(|_| !stopper.halt.is_cancelled()) {
        Some(feeding) => feeding.await.map_err(Refusal::load)?.map(|()| code),
        None => Ok(code),
    }
}

async fn restore(runner: Runner, prompt: InputId, console: &Console, stopper: &Stopper) -> Result<u8, Refusal> {
    let (id, restored) = (runner.session().id(), runner.restore_files(prompt).await);
    let (code, outcome) = match restored {
        Ok(receipt) => (0, Outcome { answer: Some(receipt), ..Outcome::new(Status::Completed, None) }),
        Err(Refusal(failure)) => (FAILED, Outcome::new(Status::Refused, Some(failure))),
    };
    show(console, stopper, id, 1, outcome);
    Ok(code)
}

fn show(console: &Console, stopper: &Stopper, session: SessionId, turn: u32, outcome: Outcome) {
    if stopper.signal().is_none_or(|signal| signal == Signal::Interrupt) {
        console.emit(session, Some(turn), Row::Outcome(Box::new(outcome)));
    }
}

/// Queues each row. A bad one ends the input, since no one could be told that it was passed over; earlier rows still run.
async fn feed(session: Arc<Session>, first: Line, mut rest: mpsc::Receiver<Line>) -> Result<(), Refusal> {
    let (mut next, mut number, mut fed) = (Some(first), 0, Ok(()));
    while let Some(line) = next {
        number += 1;
        session.has_room().await;
        let added = async { session.add(rpc::parse(line?)?).await };
        if let Err(error) = added.await {
            fed = Err(Refusal::usage(format!("input row {number} and all after it are not taken: {}", error.message)));
            break;
        }
        next = rest.recv().await;
    }
    session.end_input();
    fed
}

async fn first_row() -> Result<Option<Source>, Refusal> {
    let mut lines = console::lines(Default::default()).map_err(Refusal::load)?;
    Ok(lines.recv().await.map(|first| Source::Rows(first, lines)))
}

async fn prompt_of(typed: String, launch: &Launch) -> Result<Source, Refusal> {
    let mut parts = vec![typed];
    if !io::stdin().is_terminal() {
        let piped = tokio::time::timeout(launch.limits.time.unwrap_or(Duration::MAX), piped()).await;
        let piped = piped.map_err(|_| {
            Refusal::load("standard input did not end within --max-time; add </dev/null if there is none")
        })?;
        parts.push(piped.map_err(|error| Refusal::usage(format!("cannot take standard input: {error}")))?);
    }
    parts.retain(|part| !part.trim().is_empty());
    if parts.is_empty() {
        return Err(Refusal::usage(
            "there is no prompt; give one as an argument (after --, if it follows a list) or on standard input",
        ));
    }
    Ok(Source::Prompt(parts.join("\n\n")))
}

async fn piped() -> io::Result<String> {
    let mut reading = tokio::task::spawn_blocking(|| file::read_capped(io::stdin(), MAX_INPUT_BYTES));
    let read = match tokio::time::timeout(INPUT_PATIENCE, &mut reading).await {
        Ok(read) => read,
        Err(_) => {
            console::say("waiting for standard input to end; add </dev/null if there is none");
            reading.await
        }
    };
    Ok(file::decode(&read??))
}
