//! The one table of slash commands, from which the menu, `/help` and the runner's dispatch come.

macro_rules! commands {
    ($($variant:ident $name:literal $arguments:literal $place:ident $summary:literal;)+) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Command {
            $($variant),+
        }

        pub const COMMANDS: &[Entry] = &[
            $(Entry { command: Command::$variant, name: $name, arguments: $arguments, place: Place::$place, summary: $summary }),+
        ];
    };
}

commands! {
    Help "help" "" Runner "List the commands";
    Model "model" "[MODEL]" Runner "Show or change the model";
    Effort "effort" "[LEVEL]" Runner "Show or change how hard the model works";
    Mode "mode" "[MODE]" Runner "Show or change the permission mode";
    Permissions "permissions" "[allow|ask|deny|remove RULE]" Runner "Show the rules, or change this session's";
    Config "config" "[KEY [VALUE|unset]]" Runner "Show the settings, or change one of yours";
    Logins "logins" "[PROVIDER]" Runner "Show your keys and sign-ins, or add or remove one";
    Mcp "mcp" "[reconnect|login NAME]" Runner "Show the MCP servers, or reconnect or sign in to one";
    Health "health" "" Runner "Check the setup, and say how to fix what is wrong";
    Session "session" "" Runner "Show this session's id, folder and kind";
    Sessions "sessions" "" Runner "Browse and search the saved sessions";
    Resume "resume" "[ID|TITLE]" Window "Switch to another session";
    Worktrees "worktrees" "" Window "Fork this chat into another worktree";
    Title "title" "[WORDS|auto]" Runner "Show the title, set it, or have one written";
    Rename "rename" "WORDS" Runner "Name this session";
    Clear "clear" "[here]" Runner "Park this session and start a fresh one, or clear this one";
    Compact "compact" "[FOCUS]" Runner "Summarise the conversation to free its window";
    Context "context" "" Runner "Show what fills the model's window";
    Rewind "rewind" "[N [files|both|file PATH]|undo|recover]" Runner "Go back to an earlier turn: files, conversation or both";
    Checkpoint "checkpoint" "[N]" Runner "The same as /rewind";
    Memory "memory" "" Runner "Show the project's memory, its sessions and their notes";
    Run "run" "" Runner "Show the work in hand, and whether its checks still hold";
    Contract "contract" "[TEXT|clear]" Runner "Show, set or clear the work agreement";
    Crewmates "crewmates" "" Runner "Show this session's crewmates";
    Crew "crew" "" Runner "Show who is in this session, and what it is connected to";
    Runs "runs" "" Runner "Show the commands and agents that are running";
    Tasks "tasks" "" Runner "The same as /runs";
    Subagents "subagents" "[on|off]" Runner "Show or change whether crewmates can be launched";
    Agents "agents" "" Runner "Show the roles, or build and tune them";
    Workflows "workflows" "[on|off]" Runner "Show or change whether workflows can be run";
    Schedules "schedules" "[remove ID]" Runner "Show this project's schedules, or remove one";
    Copy "copy" "[N|code]" Window "Copy a reply, or the last code block";
    Export "export" "[FILE]" Runner "Write the chat to a text or .json file";
    Diff "diff" "" Runner "Show the uncommitted changes";
    Cost "cost" "" Runner "Show tokens and spending";
    Init "init" "" Prompt "Have the model write this project's instructions";
    Verify "verify" "[FOCUS]" Prompt "Have a crewmate try to break this session's work";
    Detach "detach" "" Window "Close the window and leave every session running";
    Restart "restart" "" Window "Move this chat to the installed build";
    Exit "exit" "" Window "Close the window";
}

#[derive(Debug)]
pub struct Entry {
    pub command: Command,
    pub name: &'static str,
    pub arguments: &'static str,
    pub place: Place,
    pub summary: &'static str,
}

/// Who carries a command out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// So `run` and the SDK have it too. A window may offer a picker in its place.
    Runner,
    /// It stands for a prompt, and waits its turn as one.
    Prompt,
    Window,
}

/// The name and the arguments of a line that starts with `/name`. A path such as `/etc/hosts` is no command.
pub fn split(line: &str) -> Option<(&str, &str)> {
    let line = line.trim().strip_prefix('/')?;
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    (!name.is_empty() && !name.contains('/')).then(|| (name, arguments.trim()))
}

/// The built-in command that a line starts with, and its arguments.
pub fn parse(line: &str) -> Option<(&'static Entry, &str)> {
    let (name, arguments) = split(line)?;
    COMMANDS.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(|entry| (entry, arguments))
}
