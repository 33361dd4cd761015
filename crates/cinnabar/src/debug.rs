//! `cinnabar debug`: a separate session that diagnoses a stored one. Only its runner looks the target up.

use cinnabar_os::clock::duration;
use cinnabar_protocol::{Effort, Kind, Mode, SessionId};
use cinnabar_runner::{Launch, Refusal, World, debugger};
use cinnabar_session::text;
use cinnabar_tui::First;
use serde_json::json;

use crate::{
    args::{Format, Options, Window},
    console, launch, run, window,
};

const OBJECTIVE: &str = "Find out what went wrong in the target session, if anything did, and why.";

#[derive(clap::Args)]
pub struct Arguments {
    /// The session's id, or its 12-column handle
    target: String,
    /// Ask this, in place of what went wrong
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Add the tools of this HTTP server from your own mcp.json, for reporting; it may be repeated
    #[arg(long, value_name = "NAME")]
    debug_mcp: Vec<String>,
    /// Open no window, and print the answer, the outcome row, or every row
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<Format>,
    /// The model that gets the evidence
    #[arg(long, allow_hyphen_values = true)]
    model: Option<String>,
    /// low, medium, high, xhigh or max
    #[arg(long)]
    effort: Option<Effort>,
    /// The permission mode, for the tools of --debug-mcp that only read
    #[arg(long)]
    mode: Option<Mode>,
    /// Deny rules
    #[arg(long, value_name = "RULE", num_args = 1..)]
    block_tools: Vec<String>,
    /// Stop after this many model steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,
    /// Stop once this much is spent
    #[arg(long, value_name = "USD", value_parser = crate::args::dollars)]
    budget: Option<f64>,
    /// Stop after this long, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_time: Option<std::time::Duration>,
}

impl Arguments {
    /// Prints the disclosure, and returns the session that a window is to open on. `folder` is the runner's, and
    /// `transport` is a word for how the window reaches it.
    pub fn first(self, folder: String, transport: &str) -> Result<First, Refusal> {
        let (launch, objective) = self.consent(transport)?;
        Ok(First {
            id: SessionId::generate(),
            launch: json!(Launch { kind: Kind::Oculus, ..launch }),
            folder,
            is_new: true,
            prompt: Some(objective),
            if_live: Vec::new(),
            note: None,
            is_vital: true,
        })
    }

    /// Prints the disclosure, and returns the launch and its first prompt.
    fn consent(self, transport: &str) -> Result<(Launch, String), Refusal> {
        let Self { target, prompt, debug_mcp, model, effort, mode, block_tools, max_turns, budget, max_time, .. } =
            self;
        if target.trim().is_empty() {
            return Err(Refusal::usage("name the session to diagnose by its id or its handle"));
        }
        let receiver = model.clone().unwrap_or_else(|| "your configured model".to_owned());
        let options = Options { model, effort, mode, block_tools, max_turns, budget, max_time, ..Options::default() };
        let (launch, _) = launch::resolve(options, false)?;
        console::say(&format!(
            "debugging sends parts of session {} to {receiver}. They may hold prompts, model output, tool arguments and \
             results, paths and secrets. Running this command is your consent. The session itself is not changed.",
            text::headline(&text::without_passwords(&target), 60)
        ));
        let debugging = Some(debugger::Debugging {
            target,
            servers: debug_mcp,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            platform: debugger::platform(),
            transport: transport.to_owned(),
        });
        // Under a label, a question that starts with a slash or `!` is still a question.
        let question = prompt.as_deref().map(str::trim).filter(|prompt| !prompt.is_empty()).unwrap_or(OBJECTIVE);
        Ok((Launch { debugging, ..launch }, format!("Objective: {question}")))
    }
}

pub async fn run(args: Arguments, world: World) -> Result<u8, Refusal> {
    match args.format {
        None if window::has_terminal(&world.env) => {
            let first = Some(args.first(world.folder.to_string_lossy().into_owned(), "local")?);
            window::run(Window { first, ..Window::default() }, false, world).await
        }
        format => {
            let (launch, objective) = args.consent("in-process")?;
            run::one_prompt(&launch, objective, format.unwrap_or_default(), &world).await
        }
    }
}
