//! What a window asks over a socket: of a runner, beyond runner protocol 1, and of the daemon.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Effort, SessionId,
    board::{Card, Project},
    chat::Page,
    inventory::{Aged, Browsing, Doomed, Freed, Reading, Seen, Sheet, Site, Stretch},
    method::Empty,
    rewind::{At, Points, Preview, Restoring},
    rpc::{Method, RpcError, parse},
    standing::Answer,
};

/// A runner's notification. It holds a [`chat::Event`](crate::chat::Event).
pub const EVENT: &str = "event";
/// The daemon's notification. It holds a [`Board`](crate::board::Board).
pub const BOARD: &str = "board";
/// The daemon is about to make way for that of another build.
pub const HANDING_OVER: &str = "daemon/handing_over";
/// It holds whether a window is to start another daemon at once if this one goes, since turns would wait for it.
pub const NEEDED: &str = "daemon/needed";

macro_rules! requests {
    ($(#[$doc:meta])* $request:ident { $($(#[$about:meta])* $name:literal $marker:ident($params:ty) -> $result:ty;)+ }) => {
        $(#[$doc])*
        pub enum $request {
            $($marker($params)),+
        }

        impl $request {
            pub fn knows(method: &str) -> bool {
                [$($name),+].contains(&method)
            }

            pub fn parse(method: &str, params: Value) -> Result<Self, RpcError> {
                match method {
                    $($name => parse(params).map(Self::$marker),)+
                    _ => Err(RpcError::no_method(method)),
                }
            }
        }

        $(
            $(#[$about])*
            pub struct $marker;

            impl Method for $marker {
                const NAME: &'static str = $name;
                type Params = $params;
                type Result = $result;
            }
        )+
    };
}

requests! {
    /// A request for a runner.
    ToRunner {
        /// Events follow, from a snapshot on.
        "session/attach" Attach(Empty) -> Empty;
        /// For the daemon: the session's standing follows, and no other event.
        "session/watch" Watch(Empty) -> Empty;
        /// Fails if the runner is leaving.
        "session/ping" Ping(Empty) -> Empty;
        "session/history" History(Earlier) -> Page;
        /// The result is false if that ask is no longer open.
        "session/answer" Reply(Answering) -> bool;
        /// Carries out a slash command at once. Its answer comes as an item.
        "session/command" RunCommand(Line) -> Empty;
        /// Returns once the turn that takes that input has ended, and after the events of that turn.
        "session/ending" AwaitEnding(Awaited) -> Ending;
        /// Ends the running turn, and gives the launch of a fresh session to take this one's place.
        "session/successor" Successor(Empty) -> Relaunch;
        /// The launch that opens this session again as it is.
        "session/relaunch" Again(Empty) -> Relaunch;
        /// Absent while the runner is on the installed build.
        "session/build" NewBuild(Empty) -> Option<Builds>;
        /// The runner closes the session and exits.
        "session/park" Park(Parking) -> Empty;
        /// For the daemon: no turn starts from now on. The answer comes once nothing is at work.
        "session/finish" Finish(Empty) -> Empty;
        /// For the daemon: queues that fire of a schedule, unless the session has had it.
        "schedule/fire" Fire(Firing) -> Empty;
        /// That crewmate's events follow too, from a snapshot on, in place of any other's.
        "crew/view" ViewCrewmate(Viewing) -> Empty;
        "crew/history" CrewmateHistory(Stored) -> Page;
        /// Takes a crewmate that has ended off the lists. A message still reaches it.
        "crew/clear" ClearCrewmate(Named) -> Empty;
        /// Pauses one workflow run's agents, or lets them go on.
        "crew/pause_run" PauseRun(Pausing) -> Empty;
        /// An isolated crewmate's worktree against its base, in Markdown.
        "crew/diff" CrewmateDiff(Named) -> String;
        /// The user has signed in, or given a key.
        "session/credentials" CredentialsChanged(Empty) -> Empty;
        /// The everyday ones.
        "settings/list" ListSettings(Empty) -> Vec<Setting>;
        "worktree/work" WorktreeWork(Empty) -> Work;
        "worktree/remove" RemoveWorktree(Removal) -> Empty;
        /// It voids the selectors that were given before.
        "worktree/sites" Sites(Empty) -> Vec<Site>;
        /// The launch of a new session that has this one's history, and works there.
        "worktree/fork" ForkInto(Selection) -> Relaunch;
        "rewind/points" RewindPoints(Empty) -> Points;
        "rewind/preview" RewindPreview(At) -> Preview;
        /// The receipt comes as a notice. A refusal is an error that names the file.
        "rewind/restore" Restore(Restoring) -> Empty;
        "rewind/undo" UndoRewind(Empty) -> Empty;
        /// The launch of a new session that holds the conversation as it was before that prompt.
        "rewind/branch" Branch(At) -> Relaunch;
    }
}

requests! {
    /// A request for the daemon.
    ToDaemon {
        /// From here on the link counts as an open window.
        "daemon/hello" Hello(Empty) -> Empty;
        /// The window is closing. If it is the last, the result is true, and the link closes once all is parked.
        "daemon/goodbye" Goodbye(Leaving) -> bool;
        "daemon/status" Status(Empty) -> DaemonStatus;
        "daemon/stay" KeepUp(Stay) -> Empty;
        /// Parks every session. The link closes when the daemon has gone. The result is how many were parked.
        "daemon/stop" Stop(Empty) -> usize;
        /// Starts no more sessions or turns, waits for those that run, and then stops.
        "daemon/drain" Drain(Deadline) -> Empty;
        /// A daemon of another build than this executable's leaves, and parks nothing. One that stays waits for a window.
        "daemon/handover" Handover(Executable) -> Handed;
        /// A runner has started to listen.
        "daemon/announce" Announce(Named) -> Empty;
        /// Gives a session a runner, unless it has one.
        "daemon/admit" Admit(Admission) -> Admitted;
        /// Whether the session has a runner on another host. It waits for as long as that cannot be known.
        "daemon/probe" Probe(Named) -> bool;
        /// The store's schedules have changed.
        "daemon/reschedule" Reschedule(Empty) -> Empty;
        /// The board follows, whenever it changes.
        "board/watch" WatchBoard(View) -> Empty;
        /// How many sessions would have work stopped if this window closed now.
        "board/at_stake" AtStake(Empty) -> usize;
        "board/history" StoredHistory(Stored) -> Page;
        "board/list" List(Listing) -> Vec<Card>;
        "board/projects" Projects(Empty) -> Vec<Project>;
        "board/find" Find(Search) -> Card;
        /// In a fleet, the folder of a session that has no runner, if this host lacks it.
        "board/missing_folder" MissingFolder(Named) -> Option<Missing>;
        "board/answer" AnswerInPlace(AnsweringFor) -> bool;
        "inventory/browse" Browse(Browsing) -> Sheet;
        "inventory/inspect" Inspect(Reading) -> Stretch;
        "inventory/optimize" Optimize(Within) -> Freed;
        /// The dry run of a clean-up, whose sessions can then be deleted.
        "inventory/plan_clean_up" PlanCleanUp(Aged) -> Vec<Doomed>;
        "inventory/delete" Delete(Vec<Seen>) -> Freed;
        "board/rename" Rename(Renaming) -> Empty;
        /// One step toward the door: live or crashed to stopped, stopped to parked, and parked to released.
        "board/close" Close(Named) -> Empty;
    }
}

macro_rules! plain {
    ($($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $field:ident: $type:ty),+ })+) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
            pub struct $name {
                $($(#[$about])* pub $field: $type),+
            }
        )+
    };
}

plain! {
    Earlier { before: u64 }
    Viewing { id: Option<SessionId> }
    Answering { call_id: String, answer: Answer }
    Line { line: String }
    Awaited { id: crate::InputId }
    Ending {
        /// Input that is withdrawn ends as interrupted.
        failure: Option<crate::Failure>,
        /// A line on whether the work has been checked, if anything has been changed or checked.
        check: Option<String>
    }
    Firing { id: String, due: i64 }
    Setting {
        key: String,
        label: String,
        value: Option<String>,
        /// The layer that the value comes from, unless it is the default.
        source: Option<String>,
        /// Empty if they cannot be listed.
        choices: Vec<String>
    }
    Relaunch { launch: Value, folder: String }
    /// Each is the start of a hash of an executable.
    Builds { running: String, installed: String }
    Parking {
        /// Its row stays on the board, as stopped.
        stopped: bool
    }
    /// What removing a worktree would lose.
    Work { files: usize, commits: usize }
    Selection { selector: String }
    /// With none, every project.
    Within { project: Option<String> }
    Removal { discard: bool }
    DaemonStatus { pid: u32, build: String, windows: usize, stay: Option<Stay>, #[serde(default)] schedules: usize, sessions: Vec<Card> }
    /// Sessions go on with no window.
    Stay {
        /// Otherwise the daemon still leaves once it hosts none.
        until_stopped: bool
    }
    Deadline { within: std::time::Duration }
    Executable { path: String }
    Leaving { is_attached: bool }
    Handed { left: bool, stay: Option<Stay> }
    Named { id: SessionId }
    Pausing { id: SessionId, paused: bool }
    /// A session that the store has under this id is resumed, and any other is made.
    Admission {
        id: SessionId,
        executable: String,
        /// The window's environment, which becomes the runner's.
        env: String,
        folder: String,
        /// The user's flags, which only a runner reads.
        launch: Value,
        choice: Choice,
        /// The stored session that this one is to be a fork of. Its own id means that it must be stored already.
        copy_of: Option<SessionId>,
        /// The user asked for a new session, so it waits for its first message.
        newborn: bool,
        /// A line for the user and the model, on why the session has a new runner.
        note: Option<String>
    }
    Admitted {
        socket: String,
        was_live: bool,
        /// Where the runner is, if that is another host. The socket leads to it all the same.
        host: Option<String>
    }
    Missing {
        folder: String,
        /// Projects that this host has, the likeliest first.
        offers: Vec<String>
    }
    View { project: String, rows: bool }
    Stored { id: SessionId, before: Option<u64> }
    Listing { project: Option<String>, limit: Option<usize>, with_released: bool }
    Search { name: String, folder: String }
    AnsweringFor { id: SessionId, answering: Answering }
    Renaming { id: SessionId, title: String }
}

/// What the user has picked for new sessions, over their flags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    pub model: Option<String>,
    pub effort: Option<Effort>,
}
