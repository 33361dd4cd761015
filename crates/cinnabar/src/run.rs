//! `cinnabar run`: one turn, in this process.

use std::{
    io::{self, IsTerminal},
    sync::{Arc, OnceLock},
    time::Duration,
};

use cinnabar_os::{
    file,
    signal::{Signal, Signals},
};
use cinnabar_protocol::{ErrorClass, Outcome, Row, SessionId, Status};
use cinnabar_runner::{Host, Launch, Refusal, Runner, World};
use tokio_util::sync::CancellationToken;

use crate::{
    FAILED,
    args::{Format, Run},
    console::{self, Console},
    launch,
};

const MAX_INPUT_BYTES: u64 = 32 * 1024 * 1024;
/// A caller that leaves standard input open by mistake should learn why nothing happens.
const INPUT_PATIENCE: Duration = Duration::from_secs(3);
/// How long a stopped run waits for a reader that has stalled.
const LAST_WORDS: Duration = Duration::from_secs(2);

pub async fn run(mut args: Run, move_here: bool, world: &World) -> Result<u8, Refusal> {
    let (format, partial) = (args.format, args.partial);
    let typed = args.prompt.take().unwrap_or_else(|| args.words.join(" "));
    let launch = launch::resolve(args, move_here)?;
    let interrupt = CancellationToken::new();
    let signal = listen(&interrupt).map_err(Refusal::load)?;
    let console = Arc::new(Console::new(format, partial, world.clock, interrupt.clone()).map_err(Refusal::load)?);

    let mut warnings = Vec::new();
    let opened = interrupt.run_until_cancelled(open(typed, &launch, world, &console, &mut warnings)).await;
    let (session, outcome, runner) = match opened {
        Some(Ok((prompt, mut runner))) => (runner.id(), runner.turn(&prompt, warnings, &interrupt).await, Some(runner)),
        Some(Err(Refusal(failure))) => {
            warnings.iter().for_each(|warning| console::say(&format!("warning: {warning}")));
            if failure.class == ErrorClass::Option || format == Format::Text {
                return Err(Refusal(failure));
            }
            console::say(&failure.message);
            let status = if failure.class == ErrorClass::Auth { Status::Failed } else { Status::Refused };
            (SessionId::generate(), Outcome::new(status, Some(failure)), None)
        }
        None => (SessionId::generate(), Outcome::new(Status::Interrupted, None), None),
    };
    // Closed first, so that whoever reads the outcome finds the session free and its processes gone.
    if let Some(runner) = runner {
        runner.close().await;
    }
    let code = if outcome.status == Status::Completed { 0 } else { FAILED };
    if signal.get().is_none_or(|&signal| signal == Signal::Interrupt) {
        console.emit(session, Some(1), Row::Outcome(Box::new(outcome)));
    }
    let stalled = async {
        interrupt.cancelled().await;
        tokio::time::sleep(LAST_WORDS).await;
    };
    tokio::select! {
        written = console.finish() => written.map_err(|error| Refusal::load(format!("cannot write the output: {error}; the session has it")))?,
        () = stalled => {}
    }
    Ok(signal.get().map_or(code, |signal| signal.exit_code()))
}

/// The first signal interrupts the run, and is kept for the exit code.
fn listen(interrupt: &CancellationToken) -> io::Result<Arc<OnceLock<Signal>>> {
    let mut signals = Signals::listen(io::stderr().is_terminal())?;
    let (first, interrupt) = (Arc::new(OnceLock::new()), interrupt.clone());
    let kept = Arc::clone(&first);
    tokio::spawn(async move {
        let signal = signals.next().await;
        kept.get_or_init(|| signal);
        interrupt.cancel();
    });
    Ok(first)
}

async fn open(
    typed: String,
    launch: &Launch,
    world: &World,
    console: &Arc<Console>,
    warnings: &mut Vec<String>,
) -> Result<(String, Runner), Refusal> {
    let piped = if io::stdin().is_terminal() {
        String::new()
    } else {
        tokio::time::timeout(launch.limits.time.unwrap_or(Duration::MAX), piped())
            .await
            .map_err(|_| {
                Refusal::load("standard input did not end within --max-time; add </dev/null if there is none")
            })?
            .map_err(|error| Refusal::usage(format!("cannot take standard input: {error}")))?
    };
    let prompt = [typed, piped].into_iter().filter(|part| !part.trim().is_empty()).collect::<Vec<_>>().join("\n\n");
    if prompt.is_empty() {
        return Err(Refusal::usage(
            "there is no prompt; give one as an argument (after --, if it follows a list) or on standard input",
        ));
    }
    Ok((prompt, Runner::open(launch, world, Arc::clone(console) as _, warnings).await?))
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
