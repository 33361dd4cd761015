//! The script's process.

use std::{
    cell::Cell,
    io::{self, Write},
    rc::Rc,
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::Result;
use rquickjs::{
    CatchResultExt, CaughtError, Context, Ctx, Function, Object, Runtime,
    context::{EvalOptions, intrinsic as has},
};

use crate::{Beat, Cue, MAX_CALLS};

const PRELUDE: &str = include_str!("prelude.js");
const MEMORY_MIB: usize = 64;
/// In all, without the waits for agents.
const COMPUTING: Duration = Duration::from_secs(5);

/// It leaves out the clocks, and weak references, which show when the collector has run.
type Language =
    (has::Eval, has::RegExpCompiler, has::RegExp, has::Json, has::Proxy, has::MapSet, has::TypedArrays, has::Promise);

/// Serves the runner on standard input until that closes.
pub fn main() -> Result<()> {
    let (sender, cues) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line)).unwrap_or_default();
        // The runner has gone, and the script may be in a loop.
        std::process::exit(0)
    })?;
    let (runtime, deadline) = (Runtime::new()?, Rc::new(Cell::new(Instant::now() + COMPUTING)));
    runtime.set_memory_limit(MEMORY_MIB << 20);
    let watched = Rc::clone(&deadline);
    runtime.set_interrupt_handler(Some(Box::new(move || {
        if Instant::now() > watched.get() {
            let why = format!("computed for more than {} seconds; look for a loop with no end", COMPUTING.as_secs());
            std::process::exit(i32::from(say(&failed(why)).is_err()));
        }
        false
    })));
    Context::custom::<Language>(&runtime)?.with(|context| {
        let driver: Object = context.eval::<Function, _>(PRELUDE)?.call((MAX_CALLS,))?;
        let mut idle_since = Instant::now();
        for line in cues {
            deadline.set(deadline.get() + idle_since.elapsed());
            let cue = serde_json::from_str(&line)?;
            let verb = if matches!(cue, Cue::Parse(_)) { "does not parse:" } else { "threw" };
            say(&follow(&context, &driver, cue).catch(&context).unwrap_or_else(|error| failed(explain(verb, error))))?;
            idle_since = Instant::now();
        }
        Ok(())
    })
}

/// Returns a beat, as JSON.
fn follow<'js>(context: &Ctx<'js>, driver: &Object<'js>, cue: Cue) -> rquickjs::Result<String> {
    let method = |name: &str| driver.get::<_, Function>(name);
    match cue {
        Cue::Parse(script) => {
            let mut options = EvalOptions::default();
            options.filename = Some("script".to_owned());
            driver.set("body", context.eval_with_options::<Function, _>(as_function(&script), options)?)?;
        }
        Cue::Start(args) => method("start")?.call::<_, ()>((method("body")?, args.to_string()))?,
        Cue::Settle(index, result) => method("settle")?.call::<_, ()>((index, result.to_string()))?,
    }
    // A job fails only for want of memory, and the script's own promise then tells of it or never settles.
    while context.drain_jobs().is_err() {
        context.catch();
    }
    method("beat")?.call(())
}

/// A script is the body of a function, with its lines where they were. Many open by exporting a description.
fn as_function(script: &str) -> String {
    let is_meta =
        |rest: &&str| rest.trim_start().strip_prefix("const").is_some_and(|it| it.trim_start().starts_with("meta"));
    let body = script.split_inclusive('\n').map(|line| line.strip_prefix("export").filter(is_meta).unwrap_or(line));
    format!("(async function () {{ {}\n}})", String::from_iter(body))
}

fn explain(verb: &str, error: CaughtError<'_>) -> String {
    match error {
        CaughtError::Exception(error) if error.message().is_some_and(|message| message != "out of memory") => {
            let place = error.stack().unwrap_or_default();
            format!(
                "{verb} {} {}",
                error.message().unwrap_or_default(),
                place.lines().next().unwrap_or_default().trim()
            )
        }
        CaughtError::Error(error) => format!("{verb} {error}"),
        // With no room for an error, the engine throws null.
        _ => format!("needed more than {MEMORY_MIB} MiB of memory"),
    }
}

fn failed(why: String) -> String {
    serde_json::json!(Beat { end: Some(Err(why)), ..Beat::default() }).to_string()
}

fn say(beat: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{beat}")
}
