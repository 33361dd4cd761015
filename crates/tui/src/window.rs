//! The window's loop: read, change, draw. With nothing to do it sets no timer.

use std::{
    io::{self, Write},
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result};
use cinnabar_composer::Decoder;
use cinnabar_os::{
    file,
    keyboard::{Heard, Keyboard},
    process::apart,
    signal::{Signal, Signals},
};
use tokio::{
    task::LocalSet,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Farewell, Opening,
    app::{App, Handoff},
    flows::Ui,
    terminal::{self, Terminal},
};

/// While a turn runs, its news is drawn no more often than this. A key is drawn at once.
const BUSY_FRAME: Duration = Duration::from_millis(16);
const FRAME: Duration = Duration::from_millis(2);
const SIGNAL_PATIENCE: Duration = Duration::from_millis(100);
const MAX_EDITED_BYTES: u64 = 16 * 1024 * 1024;

struct Window {
    ui: Ui,
    keyboard: Keyboard,
    signals: Signals,
}

pub async fn run(opening: Opening) -> Result<Farewell> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        terminal::restore();
        report(panic);
    }));
    let mut window = Window { keyboard: Keyboard::open()?, signals: Signals::listen(true)?, ui: Ui::open(opening) };
    let shown = async {
        let code = loop {
            let terminal = window.ui.with(|app| Terminal::enter(app.has_colour, !app.survey.leaves_mouse))?;
            match window.show(terminal).await {
                Ok(handoff) => window.hand_off(handoff).await,
                Err(code) => break code,
            }
        };
        Ok(Farewell { code, ..window.ui.farewell().await })
    };
    LocalSet::new().run_until(shown).await
}

async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

impl Window {
    /// Returns when something else is to have the terminal, or else with the exit code.
    async fn show(&mut self, mut terminal: Terminal) -> Result<Handoff, u8> {
        let (mut decoder, mut bytes, mut flush_at) = (Decoder::default(), vec![0; 16 * 1024], None);
        let (mut draw_at, mut drawn) = (Some(Instant::now()), Instant::now());
        loop {
            if draw_at.is_some_and(|at| at <= Instant::now()) {
                let tick = self.ui.quietly(|app| {
                    app.tick();
                    terminal.draw(app).map(|()| app.next_tick())
                });
                drawn = Instant::now();
                draw_at = tick.map_err(|_| Signal::Hangup.exit_code())?.map(|tick| drawn + tick);
            }
            self.ui.start_flows();
            if let Some(ending) = self.ui.quietly(App::take_ending) {
                return ending;
            }
            let inputs = tokio::select! {
                biased;
                signal = self.signals.next() => return Err(signal.exit_code()),
                heard = self.keyboard.next(&mut bytes) => match heard {
                    Heard::Bytes(len) => decoder.feed(&bytes[..len]),
                    Heard::Resize => {
                        self.ui.quietly(|app| app.wants_repaint = true);
                        draw_at = Some(Instant::now());
                        continue;
                    }
                    Heard::Lost => return Err(Signal::Hangup.exit_code()),
                },
                () = until(flush_at) => decoder.flush(),
                () = until(draw_at) => continue,
                () = self.ui.changed() => {
                    let is_busy = self.ui.quietly(|app| app.chat.as_ref().is_some_and(|chat| chat.standing.is_at_work()));
                    let soonest = drawn + if is_busy { BUSY_FRAME } else { FRAME };
                    draw_at = Some(draw_at.map_or(soonest, |at| at.min(soonest)));
                    continue;
                }
            };
            flush_at = decoder.patience().map(|patience| Instant::now() + patience);
            for input in inputs {
                self.ui.quietly(|app| app.input(input));
                self.ui.start_flows();
                draw_at = Some(Instant::now());
            }
        }
    }

    async fn hand_off(&mut self, handoff: Handoff) {
        let done = match handoff {
            Handoff::Suspend => apart::suspend().context("Cannot suspend"),
            Handoff::Print(text) => {
                self.pause(&format!("{text}\n\nEnter returns to the chat. ")).await.context("Cannot print")
            }
            Handoff::Edit(text, edited) => self.edit(&text).await.map(|text| drop(edited.send(text))),
            Handoff::Lend(command, done) => self.lend(command).await.map(|succeeded| _ = done.send(succeeded)),
            Handoff::Replace(mut command, failed) => {
                drop(failed.send(apart::replace_with(&mut command)));
                Ok(())
            }
        };
        self.ui.report(done);
        // The flow that has waited for this acts on it before the next key is read.
        tokio::task::yield_now().await;
    }

    /// Prints `text`, and waits for a line.
    async fn pause(&mut self, text: &str) -> io::Result<()> {
        let mut out = io::stdout();
        write!(out, "{text}").and_then(|()| out.flush())?;
        let mut line = [0; 1024];
        tokio::select! {
            () = async { while matches!(self.keyboard.next(&mut line).await, Heard::Resize) {} } => {}
            signal = self.signals.next() => self.unless_interrupt(signal),
        }
        Ok(())
    }

    async fn edit(&mut self, text: &str) -> Result<String> {
        let (mut env, holds_key) = (self.ui.opening().env.clone(), self.ui.quietly(|app| app.survey.holds_key.clone()));
        env.remove_values(|value| {
            holds_key.as_ref().is_some_and(|holds_key| holds_key(&String::from_utf8_lossy(value)))
        });
        let editor = env.get("VISUAL").or(env.get("EDITOR")).unwrap_or("vi").to_owned();
        let mut draft = tempfile::Builder::new().prefix("cinnabar-").suffix(".md").tempfile()?;
        draft.write_all(text.as_bytes())?;
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(draft.path()).env_clear().envs(env.iter());
        let status = self.wait_for(command).await?;
        anyhow::ensure!(status.success(), "`{editor}` {}, so nothing has changed; set $EDITOR", apart::ending(status));
        file::read_text(draft.path(), MAX_EDITED_BYTES).map_err(|error| match draft.keep() {
            Ok((_, path)) => anyhow::anyhow!("Cannot take the edited text ({error}); it is in {}", path.display()),
            Err(_) => error.into(),
        })
    }

    /// What a program that fails has printed stays until it has been read.
    async fn lend(&mut self, command: Command) -> Result<bool> {
        let status = self.wait_for(command).await?;
        // From 128 on, the user has stopped it.
        if status.code().is_some_and(|code| (1..128).contains(&code)) {
            self.pause("\nEnter goes back. ").await?;
        }
        Ok(status.success())
    }

    async fn wait_for(&mut self, command: Command) -> Result<ExitStatus> {
        let failure = format!("Cannot run {}", command.get_program().display());
        let mut child = tokio::process::Command::from(command).spawn().context(failure)?;
        let mut is_signalled = false;
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                signal = self.signals.next() => self.unless_interrupt(signal),
            }
            is_signalled = true;
        };
        // The Ctrl+C that has ended it can be heard after its end, and must not then close the window.
        if !status.success()
            && !is_signalled
            && let Ok(signal) = timeout(SIGNAL_PATIENCE, self.signals.next()).await
        {
            self.unless_interrupt(signal);
        }
        Ok(status)
    }

    /// While another program has the terminal, Ctrl+C is meant for that.
    fn unless_interrupt(&self, signal: Signal) {
        if signal != Signal::Interrupt {
            self.ui.with(|app| app.ending = Some(Err(signal.exit_code())));
        }
    }
}
