//! The runner's end of a script's process.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use cinnabar_os::{Env, process::apart};
use cinnabar_script::{ARGUMENT, Beat, Cue};
use cinnabar_session::text;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
};

/// The process ends when this is dropped, and by itself when the runner dies.
pub struct Script {
    process: Child,
    cues: ChildStdin,
    beats: BufReader<ChildStdout>,
}

impl Script {
    pub async fn parse(source: &str, env: &Env) -> Result<Self> {
        let mut command = Command::from(apart::this_program(ARGUMENT, env)?);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut process = command.spawn().context("cannot start the script's process")?;
        let (cues, beats) = process.stdin.take().zip(process.stdout.take()).context("the script has no pipes")?;
        let mut script = Self { process, cues, beats: BufReader::new(beats) };
        match script.cue(&Cue::Parse(source.to_owned())).await?.end {
            Some(Err(why)) => Err(anyhow!("the script {why}")),
            _ => Ok(script),
        }
    }

    pub async fn cue(&mut self, cue: &Cue) -> Result<Beat> {
        let (line, mut beat) = (serde_json::to_string(cue)? + "\n", Vec::new());
        if self.cues.write_all(line.as_bytes()).await.is_err() || self.beats.read_until(b'\n', &mut beat).await? == 0 {
            return Err(anyhow!("the script's process {}", apart::ending(self.process.wait().await?)));
        }
        // JavaScript cuts text in the middle of a character.
        text::mend_surrogates(&mut beat);
        text::check_nesting(&beat).map_err(|why| anyhow!("the script gave a value that {why}"))?;
        serde_json::from_slice(&beat).context("the script gave a value that cannot be read")
    }
}
