//! The command line. A test holds the manual to these definitions.

use std::{path::PathBuf, time::Duration};

use cinnabar_os::clock::duration;
use cinnabar_protocol::{Effort, Mode, ReasoningMode, SessionId};
use cinnabar_runner::Refusal;
use clap::{
    Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum, error::ContextKind,
    error::ErrorKind, parser::ValueSource,
};

/// Flags that people bring from other agents, and what this version lacks to honour each.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (&["--advise"], "advisor"),
    (&["--draft"], "draft flag"),
    (&["--meter-tag"], "metering"),
    (&["--perf"], "metrics socket"),
    (&["--store"], "database store"),
];

/// A coding agent that records every step, so that no crash loses one. With no command, it opens its window.
#[derive(Parser)]
#[command(name = "cinnabar", version, propagate_version = true, disable_version_flag = true, args_override_self = true)]
pub struct Cli {
    /// Work in this folder, in place of the current one
    #[arg(long, global = true, value_name = "DIR", allow_hyphen_values = true)]
    pub project: Option<PathBuf>,
    /// Print the version
    #[arg(short = 'v', short_alias = 'V', long, global = true, action = ArgAction::Version)]
    version: (),
    #[command(flatten)]
    pub logging: Logging,
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub window: Window,
}

#[derive(Args)]
#[command(next_help_heading = "Window")]
pub struct Window {
    /// Open a new chat, in place of the home screen
    #[arg(long)]
    pub chat: bool,
    /// Open a chat, and send this
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Open the worktree's chat in a tmux session of its own
    #[arg(long, requires = "worktree")]
    pub multiplex: bool,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Carry out a task, and print the answer
    #[command(args_override_self = true)]
    Run(Box<Run>),
    /// Serve one session to a program, in JSON-RPC on standard input and output
    #[command(args_override_self = true)]
    Runner(Box<Runner>),
    /// Start or stop the daemon that hosts the chats, or see how it stands
    #[command(subcommand)]
    Daemon(crate::daemon::Command),
    /// List or delete saved sessions
    Sessions(Sessions),
    /// List the servers that sessions have started, or read or stop one
    Services(crate::services::Arguments),
    /// Add, list or remove prompts that are sent later, or again and again
    #[command(subcommand)]
    Schedule(crate::schedule::Command),
    /// Store a provider's key, or sign in to it
    Login(crate::login::Login),
    /// Remove a stored key or sign-in
    Logout(crate::login::Logout),
    /// Add, list or remove MCP servers, or sign in to one
    Mcp(crate::mcp::Mcp),
    /// List the roles that a crewmate or a session can have
    Roster(crate::roster::Roster),
    /// Approve this project's settings as they are now
    Trust(Trust),
    /// Set up a model that runs on this machine, for --model local
    Local(crate::local::Local),
    /// Check the setup, and say how to fix what is wrong; the exit code is 1 if there is a problem
    Health(crate::health::Health),
    /// Print a shell's completion script
    Completions {
        /// The shell that is to load it
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
    /// Print the licences of Cinnabar and of the data that it carries
    #[command(alias = "licenses")]
    Licences,
}

#[derive(Args)]
#[command(next_help_heading = "Diagnostics")]
pub struct Logging {
    /// Write a debug log; FILTER is a level, or a list of target=level
    #[arg(short, long, global = true, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    pub debug: Option<String>,
    /// Write the debug log to this file
    #[arg(long, global = true, value_name = "FILE", allow_hyphen_values = true)]
    pub log_file: Option<PathBuf>,
    /// Write the debug log to standard error
    #[arg(long, global = true, conflicts_with = "log_file")]
    pub log_stderr: bool,
}

#[derive(Args)]
pub struct Run {
    /// The task. Piped standard input is added to it
    #[arg(value_name = "PROMPT")]
    pub words: Vec<String>,
    /// The task, as a flag
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "words")]
    pub prompt: Option<String>,
    /// What to print: the answer, the outcome row, or every row
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// With --format rows, print deltas too
    #[arg(long)]
    pub partial: bool,
    /// Read prompt, shell and note rows from standard input, a line each
    #[arg(long, value_enum, ignore_case = true, conflicts_with_all = ["words", "prompt"])]
    pub input: Option<Input>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Input {
    Rows,
}

#[derive(Args)]
pub struct Runner {
    /// Send deltas, whatever the host's capabilities say
    #[arg(long)]
    pub partial: bool,
    #[command(flatten)]
    pub options: Options,
}

/// What the window, `run` and `runner` share.
#[derive(Args)]
pub struct Options {
    /// A JSON Schema that each answer must meet
    #[arg(long, value_name = "JSON|FILE", allow_hyphen_values = true)]
    pub schema: Option<String>,

    /// PROVIDER/ID, a known id alone, or local
    #[arg(long, allow_hyphen_values = true, help_heading = "Model")]
    pub model: Option<String>,
    /// Serves when the model is overloaded or unreachable
    #[arg(long, value_name = "MODEL", allow_hyphen_values = true, help_heading = "Model")]
    pub backup_model: Option<String>,
    /// low, medium, high, xhigh or max
    #[arg(long, help_heading = "Model")]
    pub effort: Option<Effort>,
    /// enabled, adaptive or disabled
    #[arg(long, value_name = "MODE", help_heading = "Model")]
    pub reasoning_mode: Option<ReasoningMode>,
    /// The provider's beta features to switch on
    #[arg(long, value_name = "NAME", num_args = 1.., help_heading = "Model")]
    pub provider_preview: Vec<String>,

    /// default, dontAsk, implement, flow, sovereign or apollo
    #[arg(long, help_heading = "Permissions")]
    pub mode: Option<Mode>,
    /// The same as --mode sovereign: never ask
    #[arg(long, help_heading = "Permissions")]
    pub sovereign: bool,
    /// Let a host switch to sovereign later
    #[arg(long, help_heading = "Permissions")]
    pub allow_sovereign: bool,
    /// Allow rules, such as 'Bash(cargo test *)'
    #[arg(long, value_name = "RULE", num_args = 1.., help_heading = "Permissions")]
    pub allowed_tools: Vec<String>,
    /// Deny rules
    #[arg(long, value_name = "RULE", num_args = 1.., help_heading = "Permissions")]
    pub block_tools: Vec<String>,
    /// Offer exactly these tools; '' for none
    #[arg(long, value_name = "TOOL", num_args = 1.., help_heading = "Permissions")]
    pub toolset: Option<Vec<String>>,

    /// Stop after this many model steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), allow_hyphen_values = true, help_heading = "Limits")]
    pub max_turns: Option<u32>,
    /// Stop once this much is spent
    #[arg(long, value_name = "USD", value_parser = dollars, allow_hyphen_values = true, help_heading = "Limits")]
    pub budget: Option<f64>,
    /// Stop after this long, such as 90s or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration, allow_hyphen_values = true, help_heading = "Limits")]
    pub max_time: Option<Duration>,

    /// Continue this project's latest conversation
    #[arg(short, long = "continue", group = "source", help_heading = "Session")]
    pub continue_latest: bool,
    /// Continue the session with this id, start of an id, or title
    #[arg(
        short,
        long,
        value_name = "ID|TITLE",
        group = "source",
        allow_hyphen_values = true,
        help_heading = "Session"
    )]
    pub resume: Option<String>,
    /// Continue the latest conversation, or start one if there is none
    #[arg(long, group = "source", help_heading = "Session")]
    pub resume_latest: bool,
    /// Continue under a new id, and leave the original as it is
    #[arg(long, requires = "source", help_heading = "Session")]
    pub fork: bool,
    /// Keep the history only through this message and its answer
    #[arg(long, value_name = "ID", requires = "source", allow_hyphen_values = true, help_heading = "Session")]
    pub replay_to: Option<String>,
    /// Only restore the files to how they were before this message
    #[arg(
        long,
        value_name = "ID",
        requires = "source",
        conflicts_with = "replay_to",
        allow_hyphen_values = true,
        help_heading = "Session"
    )]
    pub restore_files: Option<String>,
    /// The id of the new session
    #[arg(long, value_name = "UUID", allow_hyphen_values = true, help_heading = "Session")]
    pub session_id: Option<SessionId>,
    /// Name the session
    #[arg(long, allow_hyphen_values = true, help_heading = "Session")]
    pub title: Option<String>,
    /// Record nothing
    #[arg(long, visible_alias = "no-store", help_heading = "Session")]
    pub ephemeral: bool,

    /// Work in a git worktree of its own; NAME may be #NUMBER or the link of a pull request
    #[arg(short, long, value_name = "NAME", num_args = 0..=1, default_missing_value = "", help_heading = "Session")]
    pub worktree: Option<String>,

    /// Run as this role
    #[arg(long, value_name = "NAME", allow_hyphen_values = true, help_heading = "Context")]
    pub agent: Option<String>,
    /// More roles, as {"NAME": {"description": …, "prompt": …}}
    #[arg(long, value_name = "JSON|FILE", allow_hyphen_values = true, help_heading = "Context")]
    pub agent_defs: Option<String>,
    /// Replace the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Context")]
    pub brief: Option<String>,
    /// Replace the system prompt with a file's text
    #[arg(long, value_name = "FILE", conflicts_with = "brief", allow_hyphen_values = true, help_heading = "Context")]
    pub brief_file: Option<PathBuf>,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Context")]
    pub brief_add: Option<String>,
    /// Add a file's text to the system prompt
    #[arg(long, value_name = "FILE", allow_hyphen_values = true, help_heading = "Context")]
    pub brief_add_file: Option<PathBuf>,
    /// Only Bash, Read, Edit and Write, a short prompt, and no skills or instruction files
    #[arg(long, help_heading = "Context")]
    pub lean: bool,
    /// More MCP servers, as {"mcpServers": {…}}
    #[arg(long, value_name = "JSON|FILE", num_args = 1.., help_heading = "Context")]
    pub mcp: Vec<String>,
    /// Use only the servers of --mcp
    #[arg(long, help_heading = "Context")]
    pub only_mcp: bool,
    /// One more layer of settings, above the others
    #[arg(long, value_name = "JSON|FILE", allow_hyphen_values = true, help_heading = "Context")]
    pub config: Option<String>,
    /// Which of user, project and local settings load
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, help_heading = "Context")]
    pub config_layers: Option<String>,
    /// A folder laid out like .cinnabar, for this run; it may be repeated
    #[arg(long, value_name = "DIR", allow_hyphen_values = true, help_heading = "Context")]
    pub extension: Vec<PathBuf>,
    /// Send a prompt that starts with /name as it is, without that skill
    #[arg(long, help_heading = "Context")]
    pub no_commands: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Rows,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Sessions {
    #[command(subcommand)]
    pub command: Option<SessionsCommand>,
    #[command(flatten)]
    pub list: List,
}

#[derive(Subcommand)]
pub enum SessionsCommand {
    /// List this project's sessions, newest first
    List(List),
    /// Delete one session and everything saved with it
    Delete {
        /// Its id, the start of its id, or its title
        id: String,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct List {
    /// List every project's sessions
    #[arg(long)]
    pub all: bool,
    /// List at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct Trust {
    /// Only show what waits for approval
    #[arg(long)]
    pub show: bool,
    /// Withdraw every approval of this project
    #[arg(long, conflicts_with = "show")]
    pub revoke: bool,
}

impl Cli {
    /// `None` if help or the version was asked for, and has been printed.
    pub fn read() -> Result<Option<Self>, Refusal> {
        let mut definition = Self::command();
        let error = match definition.try_get_matches_from_mut(std::env::args_os()) {
            Ok(matches) => {
                // A flag that is passed over could be a deny rule.
                let is_given =
                    |arg: &&Arg| matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
                let misplaced = definition
                    .get_arguments()
                    .filter(|arg| !arg.is_global_set())
                    .filter(|arg| matches.try_contains_id(arg.get_id().as_str()).is_ok())
                    .find(is_given);
                if let Some((flag, command)) = misplaced.and_then(Arg::get_long).zip(matches.subcommand_name()) {
                    return Err(Refusal::usage(format!("--{flag} comes before `{command}`; put it after")));
                }
                return Self::from_arg_matches(&matches).map(Some).map_err(Refusal::usage);
            }
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
                crate::console::print(&error.to_string()).map(|()| None).map_err(Refusal::load)
            }
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand | ErrorKind::MissingSubcommand => {
                Err(Refusal::usage("it needs a subcommand; see --help"))
            }
            _ => Err(Refusal::usage(one_line(&error))),
        }
    }
}

fn one_line(error: &clap::Error) -> String {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    if let Some((_, feature)) = UNSUPPORTED.iter().find(|(flags, _)| flags.contains(&&flag[..])) {
        return format!("{flag} is not supported: this version has no {feature}");
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let similar =
        [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand].into_iter().find_map(|kind| error.get(kind));
    let way_out = similar.map_or("see --help".to_owned(), |similar| format!("did you mean {similar}?"));
    format!("{}; {way_out}", cause.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim_start_matches('$').parse::<f64>().ok();
    amount.filter(|amount| amount.is_finite() && *amount > 0.0).ok_or("expected an amount above zero, such as 2.50")
}
