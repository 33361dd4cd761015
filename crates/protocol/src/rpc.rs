//! Runner protocol 1: JSON-RPC 2.0, a message a line. This is the one table of its methods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{host, input::InputRow, method};

pub const PROTOCOL: u32 = 1;
pub const MAX_LINE_BYTES: usize = 32 * 1024 * 1024;
/// This many bad lines in a row end the runner.
pub const BAD_LINE_LIMIT: u32 = 3;

/// A request, with the types of its parameters and its result.
pub trait Method {
    const NAME: &'static str;
    type Params: Serialize + Sync;
    type Result: DeserializeOwned;
}

macro_rules! methods {
    (
        host { $($name:literal $variant:ident($params:ty) -> $result:ty;)+ }
        runner { $($ask:literal $marker:ident($ask_params:ty) -> $answer:ty;)+ }
    ) => {
        /// A request that a host makes of a runner.
        #[derive(Debug)]
        pub enum Request {
            $($variant($params)),+
        }

        impl Request {
            pub fn parse(method: &str, params: Value) -> Result<Self, RpcError> {
                match method {
                    $($name => parse(params).map(Self::$variant),)+
                    _ => Err(RpcError::no_method(method)),
                }
            }
        }

        $(
            pub struct $marker;

            impl Method for $marker {
                const NAME: &'static str = $ask;
                type Params = $ask_params;
                type Result = $answer;
            }
        )+

        /// The same requests, for a caller in Rust.
        pub mod call {
            use super::*;

            $(
                pub struct $variant;

                impl Method for $variant {
                    const NAME: &'static str = $name;
                    type Params = $params;
                    type Result = $result;
                }
            )+
        }

        #[cfg(test)]
        pub(crate) fn describe(table: &mut crate::tests::Table) {
            $(table.request::<$params, $result>("host", $name);)+
            $(table.request::<$ask_params, $answer>("runner", $ask);)+
        }
    };
}

methods! {
    host {
        "initialize" Initialize(method::InitializeParams) -> method::InitializeResult;
        "session/claim" Claim(method::ClaimParams) -> method::ClaimResult;
        "session/facts" Facts(method::Empty) -> crate::facts::Facts;
        "session/set_model" SetModel(method::SetModelParams) -> method::SetModelResult;
        "session/set_effort" SetEffort(method::SetEffortParams) -> method::SetEffortResult;
        "session/set_mode" SetMode(method::SetModeParams) -> method::SetModeResult;
        "session/set_spawn_switch" SetSpawnSwitch(method::SetSpawnSwitchParams) -> method::SetSpawnSwitchResult;
        "session/set_kit" SetKit(method::SetKitParams) -> method::SetKitResult;
        "session/rewind" Rewind(method::RewindParams) -> method::RewindResult;
        "session/file_restore" FileRestore(method::FileRestoreParams) -> method::RewindResult;
        "session/pause_gate" PauseGate(method::PauseGateParams) -> method::PauseGateResult;
        "session/quiesce" Quiesce(method::QuiesceParams) -> method::QuiesceResult;
        "session/leave" Leave(method::Empty) -> method::LeaveResult;
        "session/send_now" SendNow(method::Empty) -> method::SendNowResult;
        "queue/add" QueueAdd(InputRow) -> method::QueueAddResult;
        "queue/withdraw" QueueWithdraw(method::QueueWithdrawParams) -> method::QueueWithdrawResult;
        "turn/interrupt" Interrupt(method::InterruptParams) -> method::InterruptResult;
        "shell/background" ShellBackground(method::Empty) -> method::ShellBackgroundResult;
        "mcp/action" McpAction(method::McpActionParams) -> method::McpActionResult;
        "mcp/tools" McpTools(method::McpToolsParams) -> method::McpToolsResult;
        "agent/stop" AgentStop(method::AgentParams) -> crate::crew::AgentStopResult;
        "agent/resume" AgentResume(method::AgentParams) -> crate::crew::AgentResumeResult;
        "schedule/roster" ScheduleRoster(method::ScheduleRosterParams) -> method::Empty;
    }
    runner {
        "permission/request" AskPermission(host::PermissionRequest) -> host::PermissionAnswer;
        "elicitation/request" Elicit(host::ElicitationRequest) -> host::ElicitationAnswer;
        "schedule/edit" EditSchedule(crate::schedule::ScheduleEditParams) -> crate::schedule::ScheduleEditResult;
        "fs/read_text_file" ReadFile(host::ReadTextFile) -> host::TextFile;
        "fs/write_text_file" WriteFile(host::WriteTextFile) -> method::Empty;
        "terminal/create" CreateTerminal(host::TerminalCreate) -> host::Terminal;
        "terminal/output" ReadTerminal(host::Terminal) -> host::TerminalOutput;
        "terminal/wait_for_exit" AwaitTerminal(host::Terminal) -> host::TerminalExit;
        "terminal/kill" KillTerminal(host::Terminal) -> method::Empty;
        "terminal/release" ReleaseTerminal(host::Terminal) -> method::Empty;
    }
}

/// The names of the notifications.
pub mod notification {
    pub const ROW: &str = "row";
    pub const APPLIED: &str = "session/applied";
    pub const ELICITATION_COMPLETE: &str = "elicitation/complete";
    pub const CREDENTIALS_CHANGED: &str = "credentials/changed";
    pub const CANCEL: &str = "$/cancel_request";
}

/// Absent parameters are an empty object.
pub fn parse<T: DeserializeOwned>(params: Value) -> Result<T, RpcError> {
    let params = if params.is_null() { json!({}) } else { params };
    serde_path_to_error::deserialize(params).map_err(|error| {
        let path: Vec<String> = error.path().iter().map(ToString::to_string).collect();
        RpcError::invalid(path, format!("{:.500}", error.inner().to_string()))
    })
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

/// The `kind` in the data of a refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RefusalKind {
    Protocol,
    Claim,
    Model,
    Effort,
    Mode,
    SpawnSwitch,
    Kit,
    Quiesce,
    Queue,
    Agent,
    NoShell,
    NothingToResume,
    AlreadyInitialized,
    Capability,
}

impl RpcError {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const METHOD_NOT_FOUND: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const NOT_INITIALIZED: i32 = -32002;
    pub const REFUSED: i32 = -32010;
    pub const CANCELLED: i32 = -32800;
    /// The other end of a socket has gone, or is about to.
    pub const GONE: i32 = -32011;

    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn internal(why: impl std::fmt::Display) -> Self {
        Self::new(Self::INTERNAL, format!("{why:#}"))
    }

    pub fn no_method(method: &str) -> Self {
        Self::new(Self::METHOD_NOT_FOUND, format!("there is no method {method:.100}"))
    }

    pub fn refused(kind: RefusalKind, why: impl std::fmt::Display) -> Self {
        Self { data: Some(json!({ "kind": kind })), ..Self::new(Self::REFUSED, format!("{why:#}")) }
    }

    /// The parameter at `path` is wrong.
    pub fn invalid(path: Vec<String>, why: String) -> Self {
        let message = if path.is_empty() { why.clone() } else { format!("{}: {why}", path.join(".")) };
        Self {
            data: Some(json!({ "issues": [{ "path": path, "message": why }] })),
            ..Self::new(Self::INVALID_PARAMS, message)
        }
    }
}

impl std::fmt::Display for RpcError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for RpcError {}
