"""The wire types. Written by scripts/generate_sdk.py from schemas/protocol.json; do not edit."""
from typing import Any, Final, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar, overload
T = TypeVar("T")
RUNNER_PROTOCOL: Final = 1
class Envelope(TypedDict):
    seq: int
    timestamp: str
    session_id: str
    turn: NotRequired[int]
    parent_call_id: NotRequired[str]
Mode: TypeAlias = Literal["default", "dontAsk", "implement", "flow", "sovereign", "apollo"]
Withheld = TypedDict("Withheld", {"tool": str, "rule": str, "source": str})
McpState: TypeAlias = Literal["connected", "needs-auth", "failed", "disabled", "pending", "absent"]
McpServer = TypedDict("McpServer", {"name": str, "status": McpState})
Extension = TypedDict("Extension", {"name": str, "path": str, "id": str})
class SessionRow(Envelope):
    type: Literal["session"]
    schema: int
    version: str
    resume_of: NotRequired[str]
    cwd: str
    model: str
    mode: Mode
    tools: list[str]
    tools_withheld: NotRequired[list[Withheld]]
    mcp_servers: list[McpServer]
    commands: list[str]
    agents: list[str]
    skills: list[str]
    extensions: list[Extension]
TurnState: TypeAlias = Literal["started", "waiting"]
class TurnRow(Envelope):
    type: Literal["turn"]
    state: TurnState
    turn_id: str
    message_ids: list[str]
    model: str
    agents: NotRequired[int]
Phase2: TypeAlias = Literal["commentary", "final_answer"]
InReplyTo = TypedDict("InReplyTo", {"id": str, "at": str})
class TextRow(Envelope):
    type: Literal["text"]
    message_id: str
    block: int
    text: str
    phase: NotRequired[Phase2]
    in_reply_to: NotRequired[list[InReplyTo]]
class ReasoningRow(Envelope):
    type: Literal["reasoning"]
    message_id: str
    block: int
    text: str
    redacted: NotRequired[bool]
class ToolCallRow(Envelope):
    type: Literal["tool_call"]
    message_id: str
    block: int
    call_id: str
    tool: str
    input: dict[str, Any]
ToolStatus: TypeAlias = Literal["ok", "error", "aborted", "refused"]
class ToolResultRow(Envelope):
    type: Literal["tool_result"]
    call_id: str
    status: ToolStatus
    output: str
Stop: TypeAlias = Literal["end_turn", "max_tokens", "stop_sequence", "tool_use", "refusal", "pause"]
Usage = TypedDict("Usage", {"input_tokens": int, "cached_input_tokens": int, "cache_write_input_tokens": int, "output_tokens": int, "reasoning_output_tokens": NotRequired[int]})
class StepRow(Envelope):
    type: Literal["step"]
    message_id: str
    model: str
    stop: Stop
    usage: Usage
UpdateSource: TypeAlias = Literal["shell", "mcp"]
class ToolUpdateRow(Envelope):
    type: Literal["tool_update"]
    call_id: str
    tick: int
    source: UpdateSource
    line: NotRequired[str]
    elapsed_s: NotRequired[float]
    bytes: NotRequired[int]
    progress: NotRequired[float]
    total: NotRequired[float]
class CommandOutputRow(Envelope):
    type: Literal["command_output"]
    command: str
    text: str
class ModeRow(Envelope):
    type: Literal["mode"]
    mode: Mode
class MissionUpdatedRow(Envelope):
    type: Literal["mission_updated"]
TaskState: TypeAlias = Literal["started", "ended"]
TaskStatus: TypeAlias = Literal["completed", "failed", "stopped"]
class TaskRow(Envelope):
    type: Literal["task"]
    state: TaskState
    task_id: str
    task_type: str
    call_id: NotRequired[str]
    description: NotRequired[str]
    status: NotRequired[TaskStatus]
CompactionState: TypeAlias = Literal["started", "progress", "ended"]
Trigger: TypeAlias = Literal["manual", "auto", "overflow"]
CompactionExit: TypeAlias = Literal["landed", "cancelled", "failed"]
class CompactionRow(Envelope):
    type: Literal["compaction"]
    state: CompactionState
    trigger: Trigger
    tokens_before: int
    fill: NotRequired[float]
    summary_tokens: NotRequired[int]
    summary_cap_tokens: NotRequired[int]
    attempt: NotRequired[int]
    exit: NotRequired[CompactionExit]
    reason: NotRequired[str]
RateLimitStatus: TypeAlias = Literal["rejected"]
class RateLimitRow(Envelope):
    type: Literal["rate_limit"]
    status: RateLimitStatus
    resets_at: NotRequired[int]
class HeartbeatRow(Envelope):
    type: Literal["heartbeat"]
NoteState: TypeAlias = Literal["stored", "skipped", "none"]
class CloseRow(Envelope):
    type: Literal["close"]
    state: NoteState
class RetryWaitRow(Envelope):
    type: Literal["wait"]
    state: Literal["retry"]
    model: str
    attempt: int
    of: int
    reason: str
    delay_ms: int
    http_status: NotRequired[int]
class SilenceWaitRow(Envelope):
    type: Literal["wait"]
    state: Literal["silence"]
    model: str
    silent_ms: int
class LoadingWaitRow(Envelope):
    type: Literal["wait"]
    state: Literal["loading"]
    model: str
class StoreWaitRow(Envelope):
    type: Literal["wait"]
    state: Literal["store"]
    reason: str
WaitRow: TypeAlias = RetryWaitRow | SilenceWaitRow | LoadingWaitRow | StoreWaitRow
Level: TypeAlias = Literal["warning"]
class NoticeRow(Envelope):
    type: Literal["notice"]
    level: Level
    text: str
Status: TypeAlias = Literal["completed", "interrupted", "turn_limit", "budget_limit", "time_limit", "schema_unmet", "loop_stopped", "failed", "blocked", "refused"]
ErrorClass: TypeAlias = Literal["model", "auth", "billing", "rate_limit", "invalid_request", "server", "output_limit", "context_overflow", "image", "idle_timeout", "cut", "internal", "option", "load", "interrupt", "turn_limit", "budget_limit", "time_limit", "schema_unmet", "loop_stopped", "blocked"]
Failure = TypedDict("Failure", {"message": str, "class": ErrorClass})
ModelUsage = TypedDict("ModelUsage", {"input_tokens": int, "cached_input_tokens": int, "cache_write_input_tokens": int, "output_tokens": int, "reasoning_output_tokens": NotRequired[int], "cost_usd": NotRequired[float], "web_searches": int})
Denial = TypedDict("Denial", {"tool": str, "call_id": str, "input": dict[str, Any]})
Notice = TypedDict("Notice", {"level": Level, "text": str})
class TypedOutcome(Envelope, Generic[T]):
    type: Literal["outcome"]
    schema: int
    turn_id: str
    status: Status
    stop: NotRequired[Stop]
    answer: NotRequired[str]
    structured: NotRequired[T]
    error: NotRequired[Failure]
    steps: int
    wall_ms: int
    api_ms: int
    cost_usd: NotRequired[float]
    usage: Usage
    models: dict[str, ModelUsage]
    denials: list[Denial]
    notices: NotRequired[list[Notice]]
OutcomeRow: TypeAlias = TypedOutcome[Any]
BlockKind: TypeAlias = Literal["text", "reasoning", "tool_call"]
class BlockStartRow(Envelope):
    type: Literal["block_start"]
    message_id: str
    block: int
    of: BlockKind
    tool: NotRequired[str]
class TextDeltaRow(Envelope):
    type: Literal["text_delta"]
    message_id: str
    block: int
    text: str
class ReasoningDeltaRow(Envelope):
    type: Literal["reasoning_delta"]
    message_id: str
    block: int
    text: str
class ToolInputDeltaRow(Envelope):
    type: Literal["tool_input_delta"]
    message_id: str
    block: int
    json: str
class RetractedRow(Envelope):
    type: Literal["retracted"]
    message_id: str
Row: TypeAlias = SessionRow | TurnRow | TextRow | ReasoningRow | ToolCallRow | ToolResultRow | StepRow | ToolUpdateRow | CommandOutputRow | ModeRow | MissionUpdatedRow | TaskRow | CompactionRow | RateLimitRow | HeartbeatRow | CloseRow | WaitRow | NoticeRow | OutcomeRow | BlockStartRow | TextDeltaRow | ReasoningDeltaRow | ToolInputDeltaRow | RetractedRow
RowType: TypeAlias = Literal["session", "turn", "text", "reasoning", "tool_call", "tool_result", "step", "tool_update", "command_output", "mode", "mission_updated", "task", "compaction", "rate_limit", "heartbeat", "close", "wait", "notice", "outcome", "block_start", "text_delta", "reasoning_delta", "tool_input_delta", "retracted"]
InputRowType: TypeAlias = Literal["prompt", "shell", "note"]
HostInfo = TypedDict("HostInfo", {"name": str, "version": str})
Capabilities = TypedDict("Capabilities", {"holds_asks": bool, "elicitation": bool, "partial_rows": bool, "fs_read_text_file": NotRequired[bool], "fs_write_text_file": NotRequired[bool], "terminal": NotRequired[bool]})
InitializeParams = TypedDict("InitializeParams", {"protocol": int, "host": HostInfo, "capabilities": Capabilities, "schema": NotRequired[dict[str, Any]], "file_checkpoints": NotRequired[bool]})
RunnerInfo = TypedDict("RunnerInfo", {"version": str, "pid": int})
CheckpointSource: TypeAlias = Literal["interactive", "seat", "initialize", "setting", "headless"]
FileCheckpoints = TypedDict("FileCheckpoints", {"capture": bool, "source": CheckpointSource})
InitializeResult = TypedDict("InitializeResult", {"protocol": int, "runner": RunnerInfo, "session_id": str | None, "file_checkpoints": FileCheckpoints})
ClaimParams = TypedDict("ClaimParams", {"session_id": str, "model": NotRequired[str], "mode": NotRequired[str], "effort": NotRequired[str], "resume": NotRequired[bool], "restart_reason": NotRequired[str]})
SessionClaimParams: TypeAlias = ClaimParams
ClaimResult = TypedDict("ClaimResult", {"session_id": str})
SessionClaimResult: TypeAlias = ClaimResult
Empty: TypeAlias = dict[str, Any]
SessionFactsParams: TypeAlias = Empty
ModelFacts = TypedDict("ModelFacts", {"effective": str, "setting": str | None})
UsageFacts = TypedDict("UsageFacts", {"total_cost_usd": float, "total_api_duration_ms": int, "total_duration_ms": int, "total_lines_added": int, "total_lines_removed": int, "total_input_tokens": int, "total_output_tokens": int, "total_cache_read_input_tokens": int, "total_cache_creation_input_tokens": int, "has_unknown_model_cost": bool})
Identity = TypedDict("Identity", {"first_party_api": bool, "console_billing": bool, "claude_ai_billing": bool, "account_email": str | None})
SkillState: TypeAlias = Literal["off", "invocable"]
SkillFacts = TypedDict("SkillFacts", {"name": str, "description": str, "state": NotRequired[SkillState]})
McpFacts = TypedDict("McpFacts", {"name": str, "type": McpState, "toolCount": int, "authorizationUrl": NotRequired[str], "error": NotRequired[str]})
Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]
Workspace = TypedDict("Workspace", {"cwd": str, "original_cwd": str, "project_root": str})
QueueMode: TypeAlias = Literal["bash", "prompt", "task-notification"]
Priority: TypeAlias = Literal["now", "next", "later"]
QueueItem = TypedDict("QueueItem", {"uuid": str, "value": str, "mode": QueueMode, "priority": Priority})
WorkKind: TypeAlias = Literal["shell", "agent", "monitor", "workflow"]
PauseCause: TypeAlias = Literal["usage limit", "provider overloaded"]
Pause = TypedDict("Pause", {"why": PauseCause, "words": str, "resumes_at_ms": int})
PhaseAgent = TypedDict("PhaseAgent", {"index": int, "label": str, "state": str, "agentId": NotRequired[str], "error": NotRequired[str]})
Phase = TypedDict("Phase", {"title": str, "planned": bool, "agents": list[PhaseAgent]})
Pulse = TypedDict("Pulse", {"phase_title": NotRequired[str], "running": int, "settled": int, "failed": int})
WorkItem = TypedDict("WorkItem", {"id": str, "kind": WorkKind, "name": str, "status": str, "start_time": int, "end_time": NotRequired[int], "command": NotRequired[str], "description": NotRequired[str], "agent_type": NotRequired[str], "model": NotRequired[str], "effort": NotRequired[Effort], "error": NotRequired[str], "input_tokens": NotRequired[int], "output_tokens": NotRequired[int], "cache_read_tokens": NotRequired[int], "cost_usd": NotRequired[float], "wait": NotRequired[str], "paused": NotRequired[Pause], "worktree": NotRequired[str], "workflow_run_id": NotRequired[str], "phases": NotRequired[list[Phase]], "agent_count": NotRequired[int], "pulse": NotRequired[Pulse], "total_tokens": NotRequired[int]})
TodoStatus: TypeAlias = Literal["pending", "in_progress", "completed"]
MissionItem = TypedDict("MissionItem", {"id": str, "subject": str, "status": TodoStatus})
Switch: TypeAlias = Literal["on", "off"]
Kit = TypedDict("Kit", {"schema": int, "mcp": list[str], "skills": list[str], "invocable": list[str], "extensions": NotRequired[dict[str, Switch]]})
CheckpointFacts = TypedDict("CheckpointFacts", {"capture": bool, "source": CheckpointSource, "restorable": list[str], "tracked": NotRequired[list[str]], "undo": NotRequired[bool]})
PauseGate = TypedDict("PauseGate", {"paused": bool, "parked": int})
SwitchSource: TypeAlias = Literal["default", "in-session", "boot-menu", "env"]
SwitchState = TypedDict("SwitchState", {"on": bool, "source": SwitchSource})
SpawnSwitches = TypedDict("SpawnSwitches", {"subagents": SwitchState, "workflows": SwitchState})
Facts = TypedDict("Facts", {"model": ModelFacts, "usage": UsageFacts, "identity": Identity, "skills": list[SkillFacts], "mcp": list[McpFacts], "permission_mode": Mode, "effort_sent": NotRequired[Effort], "workspace": Workspace, "queue": list[QueueItem], "recovered_command_ids": list[str], "work": list[WorkItem], "mission": list[MissionItem], "kit": Kit, "file_checkpoints": CheckpointFacts, "stream_idle_timeout_ms": int, "pause_gate": PauseGate, "spawn_switches": SpawnSwitches})
SessionFactsResult: TypeAlias = Facts
SetModelParams = TypedDict("SetModelParams", {"model": NotRequired[str], "words": NotRequired[str]})
SessionSetModelParams: TypeAlias = SetModelParams
When: TypeAlias = Literal["now", "turn_end"]
SetModelResult = TypedDict("SetModelResult", {"model": str, "at": When})
SessionSetModelResult: TypeAlias = SetModelResult
SetEffortParams = TypedDict("SetEffortParams", {"effort": str})
SessionSetEffortParams: TypeAlias = SetEffortParams
SetEffortResult = TypedDict("SetEffortResult", {"effort": Effort, "at": When})
SessionSetEffortResult: TypeAlias = SetEffortResult
SetModeParams = TypedDict("SetModeParams", {"mode": str})
SessionSetModeParams: TypeAlias = SetModeParams
SetModeResult = TypedDict("SetModeResult", {"mode": Mode})
SessionSetModeResult: TypeAlias = SetModeResult
SpawnSwitch: TypeAlias = Literal["subagents", "workflows"]
SetSpawnSwitchParams = TypedDict("SetSpawnSwitchParams", {"switch": SpawnSwitch, "on": bool})
SessionSetSpawnSwitchParams: TypeAlias = SetSpawnSwitchParams
SetSpawnSwitchResult = TypedDict("SetSpawnSwitchResult", {"switch": SpawnSwitch, "on": bool, "at": When})
SessionSetSpawnSwitchResult: TypeAlias = SetSpawnSwitchResult
SetKitParams = TypedDict("SetKitParams", {"kit": Kit})
SessionSetKitParams: TypeAlias = SetKitParams
SetKitResult = TypedDict("SetKitResult", {"applied": bool, "connected": list[str], "disconnected": list[str], "errors": dict[str, str]})
SessionSetKitResult: TypeAlias = SetKitResult
RewindMode: TypeAlias = Literal["code", "conversation", "both"]
RewindParams = TypedDict("RewindParams", {"user_message_id": str, "mode": RewindMode, "dry_run": NotRequired[bool]})
SessionRewindParams: TypeAlias = RewindParams
RewindOutcome: TypeAlias = Literal["applied", "refused", "noop"]
RewindRefusal: TypeAlias = Literal["turn-active", "not-found", "capture-off", "no-checkpoint", "drift", "backup-missing", "restore-failed"]
RewoundCode = TypedDict("RewoundCode", {"files_changed": list[str], "insertions": int, "deletions": int})
RewoundConversation = TypedDict("RewoundConversation", {"turn_uuid": str, "removed": int})
RewindResult = TypedDict("RewindResult", {"outcome": RewindOutcome, "mode": RewindMode, "refusal": NotRequired[RewindRefusal], "detail": NotRequired[str], "dry_run": NotRequired[bool], "code": NotRequired[RewoundCode], "conversation": NotRequired[RewoundConversation]})
SessionRewindResult: TypeAlias = RewindResult
RestoreAction: TypeAlias = Literal["restore", "undo"]
FileRestoreParams = TypedDict("FileRestoreParams", {"action": RestoreAction, "user_message_id": NotRequired[str], "file_path": NotRequired[str], "dry_run": NotRequired[bool]})
SessionFileRestoreParams: TypeAlias = FileRestoreParams
SessionFileRestoreResult: TypeAlias = RewindResult
PauseGateParams = TypedDict("PauseGateParams", {"paused": bool})
SessionPauseGateParams: TypeAlias = PauseGateParams
PauseGateResult = TypedDict("PauseGateResult", {"paused": bool, "parked": int, "changed": bool})
SessionPauseGateResult: TypeAlias = PauseGateResult
QuiesceAction: TypeAlias = Literal["prepare", "commit", "cancel"]
QuiesceParams = TypedDict("QuiesceParams", {"action": QuiesceAction, "token": str})
SessionQuiesceParams: TypeAlias = QuiesceParams
QuiescePhase: TypeAlias = Literal["prepared", "committed", "cancelled"]
QuiesceResult = TypedDict("QuiesceResult", {"token": str, "phase": QuiescePhase})
SessionQuiesceResult: TypeAlias = QuiesceResult
SessionLeaveParams: TypeAlias = Empty
Ledger: TypeAlias = Literal["closed", "absent"]
LeaveResult = TypedDict("LeaveResult", {"note": NoteState, "ledger": Ledger})
SessionLeaveResult: TypeAlias = LeaveResult
SessionSendNowParams: TypeAlias = Empty
SendNowResult = TypedDict("SendNowResult", {"queued": int, "released": int, "crewmates": int, "shells": int})
SessionSendNowResult: TypeAlias = SendNowResult
TextBlock = TypedDict("TextBlock", {"type": Literal["text"], "text": str})
ImageBlock = TypedDict("ImageBlock", {"type": Literal["image"], "media_type": str, "data": str})
InputBlock: TypeAlias = TextBlock | ImageBlock
Content: TypeAlias = str | list[InputBlock]
Origin = TypedDict("Origin", {"kind": str})
PromptRow = TypedDict("PromptRow", {"type": Literal["prompt"], "content": Content, "schema": NotRequired[dict[str, Any]], "id": NotRequired[str], "priority": NotRequired[Priority], "sent_at": NotRequired[str], "origin": NotRequired[Origin]})
ShellRow = TypedDict("ShellRow", {"type": Literal["shell"], "command": str, "id": NotRequired[str], "priority": NotRequired[Priority], "sent_at": NotRequired[str], "origin": NotRequired[Origin]})
NoteRow = TypedDict("NoteRow", {"type": Literal["note"], "to": str, "content": str, "id": NotRequired[str]})
InputRow: TypeAlias = PromptRow | ShellRow | NoteRow
QueueAddParams: TypeAlias = InputRow
NotAccepted: TypeAlias = Literal["duplicate"]
QueueAddResult = TypedDict("QueueAddResult", {"accepted": bool, "reason": NotRequired[NotAccepted]})
QueueWithdrawParams = TypedDict("QueueWithdrawParams", {"id": str})
NotWithdrawn: TypeAlias = Literal["taken", "unknown"]
QueueWithdrawResult = TypedDict("QueueWithdrawResult", {"withdrawn": bool, "text": NotRequired[str], "reason": NotRequired[NotWithdrawn]})
InterruptParams = TypedDict("InterruptParams", {"hard": NotRequired[bool], "op_id": NotRequired[str], "turn_id": NotRequired[str]})
TurnInterruptParams: TypeAlias = InterruptParams
InterruptResult = TypedDict("InterruptResult", {"interrupted": bool})
TurnInterruptResult: TypeAlias = InterruptResult
ShellBackgroundParams: TypeAlias = Empty
ShellBackgroundResult = TypedDict("ShellBackgroundResult", {"taken": int})
McpAction: TypeAlias = Literal["authenticate", "reconnect", "cancel-auth"]
McpActionParams = TypedDict("McpActionParams", {"name": str, "action": McpAction})
Applied: TypeAlias = Literal["applied", "refused"]
McpActionResult = TypedDict("McpActionResult", {"outcome": Applied, "detail": NotRequired[str]})
McpToolsParams = TypedDict("McpToolsParams", {"name": str})
Loading: TypeAlias = Literal["listed", "deferred", "held"]
McpToolInfo = TypedDict("McpToolInfo", {"name": str, "registered_as": str, "description": str, "input_schema": Any, "loading": Loading})
McpToolsResult = TypedDict("McpToolsResult", {"server": str, "state": McpState, "tools": list[McpToolInfo], "omitted": int, "detail": NotRequired[str]})
AgentParams = TypedDict("AgentParams", {"agent_id": str, "note": NotRequired[str]})
AgentStopParams: TypeAlias = AgentParams
StopReceipt: TypeAlias = Literal["applied"]
StoppedKind: TypeAlias = Literal["agent", "workflow", "task"]
AgentStopResult = TypedDict("AgentStopResult", {"receipt": StopReceipt, "kind": StoppedKind, "status": str})
AgentResumeParams: TypeAlias = AgentParams
Fallback: TypeAlias = Literal["parent-directory"]
AgentResumeResult = TypedDict("AgentResumeResult", {"agent_id": str, "queued": NotRequired[bool], "output_file": NotRequired[str], "note": NotRequired[str], "recorded_cwd": NotRequired[str], "cwd_fallback": NotRequired[Fallback]})
ScheduleRosterParams = TypedDict("ScheduleRosterParams", {"schedules": Any})
ScheduleRosterResult: TypeAlias = Empty
AskKind: TypeAlias = Literal["tool"]
WireRule = TypedDict("WireRule", {"toolName": str, "ruleContent": NotRequired[str]})
Behavior: TypeAlias = Literal["allow", "deny", "ask"]
Destination: TypeAlias = Literal["userSettings", "projectSettings", "localSettings", "session", "cliArg"]
AddRulesPermissionUpdate = TypedDict("AddRulesPermissionUpdate", {"type": Literal["addRules"], "rules": list[WireRule], "behavior": Behavior, "destination": Destination})
ReplaceRulesPermissionUpdate = TypedDict("ReplaceRulesPermissionUpdate", {"type": Literal["replaceRules"], "rules": list[WireRule], "behavior": Behavior, "destination": Destination})
RemoveRulesPermissionUpdate = TypedDict("RemoveRulesPermissionUpdate", {"type": Literal["removeRules"], "rules": list[WireRule], "behavior": Behavior, "destination": Destination})
SetModePermissionUpdate = TypedDict("SetModePermissionUpdate", {"type": Literal["setMode"], "mode": Mode, "destination": Destination})
PermissionUpdate: TypeAlias = AddRulesPermissionUpdate | ReplaceRulesPermissionUpdate | RemoveRulesPermissionUpdate | SetModePermissionUpdate
PermissionRequest = TypedDict("PermissionRequest", {"kind": AskKind, "tool_use_id": str, "tool_name": str, "input": dict[str, Any], "reason": NotRequired[str], "suggestions": NotRequired[list[PermissionUpdate]], "blocked_path": NotRequired[str], "cwd": NotRequired[str], "mode": NotRequired[Mode], "agent_id": NotRequired[str], "title": NotRequired[str]})
PermissionRequestParams: TypeAlias = PermissionRequest
AllowPermissionAnswer = TypedDict("AllowPermissionAnswer", {"outcome": Literal["allow"], "input": NotRequired[dict[str, Any]], "rules": NotRequired[list[PermissionUpdate]]})
DenyPermissionAnswer = TypedDict("DenyPermissionAnswer", {"outcome": Literal["deny"], "message": NotRequired[str], "stop": NotRequired[bool]})
PermissionAnswer: TypeAlias = AllowPermissionAnswer | DenyPermissionAnswer
PermissionRequestResult: TypeAlias = PermissionAnswer
ElicitationMode: TypeAlias = Literal["form", "url"]
ElicitationRequest = TypedDict("ElicitationRequest", {"server": str, "message": str, "mode": NotRequired[ElicitationMode], "url": NotRequired[str], "elicitation_id": NotRequired[str], "schema": NotRequired[dict[str, Any]]})
ElicitationRequestParams: TypeAlias = ElicitationRequest
ElicitationAction: TypeAlias = Literal["accept", "decline", "cancel"]
ElicitationAnswer = TypedDict("ElicitationAnswer", {"action": ElicitationAction, "content": NotRequired[dict[str, Any]]})
ElicitationRequestResult: TypeAlias = ElicitationAnswer
ScheduleEditParams = TypedDict("ScheduleEditParams", {"edit": Any})
EditOutcome: TypeAlias = Literal["applied", "noop", "refused"]
ScheduleEditResult = TypedDict("ScheduleEditResult", {"outcome": EditOutcome, "detail": NotRequired[str], "schedule_id": NotRequired[str], "next_fire_ms": NotRequired[Any], "time_zone": NotRequired[str]})
ReadTextFile = TypedDict("ReadTextFile", {"path": str})
FsReadTextFileParams: TypeAlias = ReadTextFile
TextFile = TypedDict("TextFile", {"content": str})
FsReadTextFileResult: TypeAlias = TextFile
WriteTextFile = TypedDict("WriteTextFile", {"path": str, "content": str})
FsWriteTextFileParams: TypeAlias = WriteTextFile
FsWriteTextFileResult: TypeAlias = Empty
TerminalCreate = TypedDict("TerminalCreate", {"command": str, "args": NotRequired[list[str]], "cwd": NotRequired[str], "output_byte_limit": NotRequired[int]})
TerminalCreateParams: TypeAlias = TerminalCreate
Terminal = TypedDict("Terminal", {"terminal_id": str})
TerminalCreateResult: TypeAlias = Terminal
TerminalOutputParams: TypeAlias = Terminal
TerminalExit = TypedDict("TerminalExit", {"exit_code": NotRequired[int], "signal": NotRequired[str]})
TerminalOutput = TypedDict("TerminalOutput", {"output": str, "truncated": bool, "exit_status": NotRequired[TerminalExit]})
TerminalOutputResult: TypeAlias = TerminalOutput
TerminalWaitForExitParams: TypeAlias = Terminal
TerminalWaitForExitResult: TypeAlias = TerminalExit
TerminalKillParams: TypeAlias = Terminal
TerminalKillResult: TypeAlias = Empty
TerminalReleaseParams: TypeAlias = Terminal
TerminalReleaseResult: TypeAlias = Empty
Verb: TypeAlias = Literal["set_model", "set_effort", "set_spawn_switch"]
SessionApplied = TypedDict("SessionApplied", {"request_id": int, "verb": Verb, "model": NotRequired[str], "effort": NotRequired[Effort], "switch": NotRequired[SpawnSwitch], "on": NotRequired[bool]})
SessionAppliedParams: TypeAlias = SessionApplied
ElicitationComplete = TypedDict("ElicitationComplete", {"server": str, "elicitation_id": str})
ElicitationCompleteParams: TypeAlias = ElicitationComplete
CredentialsChangedParams: TypeAlias = Empty
CancelRequest = TypedDict("CancelRequest", {"request_id": int, "reason": NotRequired[str]})
CancelRequestParams: TypeAlias = CancelRequest
EffortLevel: TypeAlias = Effort
ModelUsageRow: TypeAlias = ModelUsage
OutcomeError: TypeAlias = Failure
OutcomeStatus: TypeAlias = Status
PermissionMode: TypeAlias = Mode
ReplyMarkRow: TypeAlias = InReplyTo
StopWord: TypeAlias = Stop
EFFORT_LEVELS: Final = ["low", "medium", "high", "xhigh", "max"]
ERROR_CLASSES: Final = ["model", "auth", "billing", "rate_limit", "invalid_request", "server", "output_limit", "context_overflow", "image", "idle_timeout", "cut", "internal", "option", "load", "interrupt", "turn_limit", "budget_limit", "time_limit", "schema_unmet", "loop_stopped", "blocked"]
OUTCOME_STATUSES: Final = ["completed", "interrupted", "turn_limit", "budget_limit", "time_limit", "schema_unmet", "loop_stopped", "failed", "blocked", "refused"]
PERMISSION_MODES: Final = ["default", "dontAsk", "implement", "flow", "sovereign", "apollo"]
REFUSAL_KINDS: Final = ["protocol", "claim", "model", "effort", "mode", "spawn-switch", "kit", "quiesce", "queue", "agent", "no-shell", "nothing-to-resume", "already-initialized", "capability"]
STOP_WORDS: Final = ["end_turn", "max_tokens", "stop_sequence", "tool_use", "refusal", "pause"]
class TypedRequests:
    @overload
    async def request(self, method: Literal["initialize"], params: InitializeParams, *, timeout: float | None = ...) -> InitializeResult: ...
    @overload
    async def request(self, method: Literal["session/claim"], params: ClaimParams, *, timeout: float | None = ...) -> ClaimResult: ...
    @overload
    async def request(self, method: Literal["session/facts"], params: Empty | None = None, *, timeout: float | None = ...) -> Facts: ...
    @overload
    async def request(self, method: Literal["session/set_model"], params: SetModelParams | None = None, *, timeout: float | None = ...) -> SetModelResult: ...
    @overload
    async def request(self, method: Literal["session/set_effort"], params: SetEffortParams, *, timeout: float | None = ...) -> SetEffortResult: ...
    @overload
    async def request(self, method: Literal["session/set_mode"], params: SetModeParams, *, timeout: float | None = ...) -> SetModeResult: ...
    @overload
    async def request(self, method: Literal["session/set_spawn_switch"], params: SetSpawnSwitchParams, *, timeout: float | None = ...) -> SetSpawnSwitchResult: ...
    @overload
    async def request(self, method: Literal["session/set_kit"], params: SetKitParams, *, timeout: float | None = ...) -> SetKitResult: ...
    @overload
    async def request(self, method: Literal["session/rewind"], params: RewindParams, *, timeout: float | None = ...) -> RewindResult: ...
    @overload
    async def request(self, method: Literal["session/file_restore"], params: FileRestoreParams, *, timeout: float | None = ...) -> RewindResult: ...
    @overload
    async def request(self, method: Literal["session/pause_gate"], params: PauseGateParams, *, timeout: float | None = ...) -> PauseGateResult: ...
    @overload
    async def request(self, method: Literal["session/quiesce"], params: QuiesceParams, *, timeout: float | None = ...) -> QuiesceResult: ...
    @overload
    async def request(self, method: Literal["session/leave"], params: Empty | None = None, *, timeout: float | None = ...) -> LeaveResult: ...
    @overload
    async def request(self, method: Literal["session/send_now"], params: Empty | None = None, *, timeout: float | None = ...) -> SendNowResult: ...
    @overload
    async def request(self, method: Literal["queue/add"], params: InputRow, *, timeout: float | None = ...) -> QueueAddResult: ...
    @overload
    async def request(self, method: Literal["queue/withdraw"], params: QueueWithdrawParams, *, timeout: float | None = ...) -> QueueWithdrawResult: ...
    @overload
    async def request(self, method: Literal["turn/interrupt"], params: InterruptParams | None = None, *, timeout: float | None = ...) -> InterruptResult: ...
    @overload
    async def request(self, method: Literal["shell/background"], params: Empty | None = None, *, timeout: float | None = ...) -> ShellBackgroundResult: ...
    @overload
    async def request(self, method: Literal["mcp/action"], params: McpActionParams, *, timeout: float | None = ...) -> McpActionResult: ...
    @overload
    async def request(self, method: Literal["mcp/tools"], params: McpToolsParams, *, timeout: float | None = ...) -> McpToolsResult: ...
    @overload
    async def request(self, method: Literal["agent/stop"], params: AgentParams, *, timeout: float | None = ...) -> AgentStopResult: ...
    @overload
    async def request(self, method: Literal["agent/resume"], params: AgentParams, *, timeout: float | None = ...) -> AgentResumeResult: ...
    @overload
    async def request(self, method: Literal["schedule/roster"], params: ScheduleRosterParams, *, timeout: float | None = ...) -> Empty: ...
    async def request(self, method: str, params: Any = None, **timer: Any) -> Any:
        """Call a method of the runner. `timeout` is in seconds, and None waits for ever."""
        return await self._request(method, params, **timer)
    async def _request(self, method: str, params: Any, **timer: Any) -> Any: raise NotImplementedError
class TypedSyncRequests:
    @overload
    def request(self, method: Literal["initialize"], params: InitializeParams, *, timeout: float | None = ...) -> InitializeResult: ...
    @overload
    def request(self, method: Literal["session/claim"], params: ClaimParams, *, timeout: float | None = ...) -> ClaimResult: ...
    @overload
    def request(self, method: Literal["session/facts"], params: Empty | None = None, *, timeout: float | None = ...) -> Facts: ...
    @overload
    def request(self, method: Literal["session/set_model"], params: SetModelParams | None = None, *, timeout: float | None = ...) -> SetModelResult: ...
    @overload
    def request(self, method: Literal["session/set_effort"], params: SetEffortParams, *, timeout: float | None = ...) -> SetEffortResult: ...
    @overload
    def request(self, method: Literal["session/set_mode"], params: SetModeParams, *, timeout: float | None = ...) -> SetModeResult: ...
    @overload
    def request(self, method: Literal["session/set_spawn_switch"], params: SetSpawnSwitchParams, *, timeout: float | None = ...) -> SetSpawnSwitchResult: ...
    @overload
    def request(self, method: Literal["session/set_kit"], params: SetKitParams, *, timeout: float | None = ...) -> SetKitResult: ...
    @overload
    def request(self, method: Literal["session/rewind"], params: RewindParams, *, timeout: float | None = ...) -> RewindResult: ...
    @overload
    def request(self, method: Literal["session/file_restore"], params: FileRestoreParams, *, timeout: float | None = ...) -> RewindResult: ...
    @overload
    def request(self, method: Literal["session/pause_gate"], params: PauseGateParams, *, timeout: float | None = ...) -> PauseGateResult: ...
    @overload
    def request(self, method: Literal["session/quiesce"], params: QuiesceParams, *, timeout: float | None = ...) -> QuiesceResult: ...
    @overload
    def request(self, method: Literal["session/leave"], params: Empty | None = None, *, timeout: float | None = ...) -> LeaveResult: ...
    @overload
    def request(self, method: Literal["session/send_now"], params: Empty | None = None, *, timeout: float | None = ...) -> SendNowResult: ...
    @overload
    def request(self, method: Literal["queue/add"], params: InputRow, *, timeout: float | None = ...) -> QueueAddResult: ...
    @overload
    def request(self, method: Literal["queue/withdraw"], params: QueueWithdrawParams, *, timeout: float | None = ...) -> QueueWithdrawResult: ...
    @overload
    def request(self, method: Literal["turn/interrupt"], params: InterruptParams | None = None, *, timeout: float | None = ...) -> InterruptResult: ...
    @overload
    def request(self, method: Literal["shell/background"], params: Empty | None = None, *, timeout: float | None = ...) -> ShellBackgroundResult: ...
    @overload
    def request(self, method: Literal["mcp/action"], params: McpActionParams, *, timeout: float | None = ...) -> McpActionResult: ...
    @overload
    def request(self, method: Literal["mcp/tools"], params: McpToolsParams, *, timeout: float | None = ...) -> McpToolsResult: ...
    @overload
    def request(self, method: Literal["agent/stop"], params: AgentParams, *, timeout: float | None = ...) -> AgentStopResult: ...
    @overload
    def request(self, method: Literal["agent/resume"], params: AgentParams, *, timeout: float | None = ...) -> AgentResumeResult: ...
    @overload
    def request(self, method: Literal["schedule/roster"], params: ScheduleRosterParams, *, timeout: float | None = ...) -> Empty: ...
    def request(self, method: str, params: Any = None, **timer: Any) -> Any:
        """Call a method of the runner. `timeout` is in seconds, and None waits for ever."""
        return self._request(method, params, **timer)
    def _request(self, method: str, params: Any, **timer: Any) -> Any: raise NotImplementedError
__all__ = ["AddRulesPermissionUpdate", "AgentParams", "AgentResumeParams", "AgentResumeResult", "AgentStopParams", "AgentStopResult", "AllowPermissionAnswer", "Applied", "AskKind", "Behavior", "BlockKind", "BlockStartRow", "CancelRequest", "CancelRequestParams", "Capabilities", "CheckpointFacts", "CheckpointSource", "ClaimParams", "ClaimResult", "CloseRow", "CommandOutputRow", "CompactionExit", "CompactionRow", "CompactionState", "Content", "CredentialsChangedParams", "Denial", "DenyPermissionAnswer", "Destination", "EFFORT_LEVELS", "ERROR_CLASSES", "EditOutcome", "Effort", "EffortLevel", "ElicitationAction", "ElicitationAnswer", "ElicitationComplete", "ElicitationCompleteParams", "ElicitationMode", "ElicitationRequest", "ElicitationRequestParams", "ElicitationRequestResult", "Empty", "Envelope", "ErrorClass", "Extension", "Facts", "Failure", "Fallback", "FileCheckpoints", "FileRestoreParams", "FsReadTextFileParams", "FsReadTextFileResult", "FsWriteTextFileParams", "FsWriteTextFileResult", "HeartbeatRow", "HostInfo", "Identity", "ImageBlock", "InReplyTo", "InitializeParams", "InitializeResult", "InputBlock", "InputRow", "InputRowType", "InterruptParams", "InterruptResult", "Kit", "LeaveResult", "Ledger", "Level", "Loading", "LoadingWaitRow", "McpAction", "McpActionParams", "McpActionResult", "McpFacts", "McpServer", "McpState", "McpToolInfo", "McpToolsParams", "McpToolsResult", "MissionItem", "MissionUpdatedRow", "Mode", "ModeRow", "ModelFacts", "ModelUsage", "ModelUsageRow", "NotAccepted", "NotWithdrawn", "NoteRow", "NoteState", "Notice", "NoticeRow", "OUTCOME_STATUSES", "Origin", "OutcomeError", "OutcomeRow", "OutcomeStatus", "PERMISSION_MODES", "Pause", "PauseCause", "PauseGate", "PauseGateParams", "PauseGateResult", "PermissionAnswer", "PermissionMode", "PermissionRequest", "PermissionRequestParams", "PermissionRequestResult", "PermissionUpdate", "Phase", "Phase2", "PhaseAgent", "Priority", "PromptRow", "Pulse", "QueueAddParams", "QueueAddResult", "QueueItem", "QueueMode", "QueueWithdrawParams", "QueueWithdrawResult", "QuiesceAction", "QuiesceParams", "QuiescePhase", "QuiesceResult", "REFUSAL_KINDS", "RUNNER_PROTOCOL", "RateLimitRow", "RateLimitStatus", "ReadTextFile", "ReasoningDeltaRow", "ReasoningRow", "RemoveRulesPermissionUpdate", "ReplaceRulesPermissionUpdate", "ReplyMarkRow", "RestoreAction", "RetractedRow", "RetryWaitRow", "RewindMode", "RewindOutcome", "RewindParams", "RewindRefusal", "RewindResult", "RewoundCode", "RewoundConversation", "Row", "RowType", "RunnerInfo", "STOP_WORDS", "ScheduleEditParams", "ScheduleEditResult", "ScheduleRosterParams", "ScheduleRosterResult", "SendNowResult", "SessionApplied", "SessionAppliedParams", "SessionClaimParams", "SessionClaimResult", "SessionFactsParams", "SessionFactsResult", "SessionFileRestoreParams", "SessionFileRestoreResult", "SessionLeaveParams", "SessionLeaveResult", "SessionPauseGateParams", "SessionPauseGateResult", "SessionQuiesceParams", "SessionQuiesceResult", "SessionRewindParams", "SessionRewindResult", "SessionRow", "SessionSendNowParams", "SessionSendNowResult", "SessionSetEffortParams", "SessionSetEffortResult", "SessionSetKitParams", "SessionSetKitResult", "SessionSetModeParams", "SessionSetModeResult", "SessionSetModelParams", "SessionSetModelResult", "SessionSetSpawnSwitchParams", "SessionSetSpawnSwitchResult", "SetEffortParams", "SetEffortResult", "SetKitParams", "SetKitResult", "SetModeParams", "SetModePermissionUpdate", "SetModeResult", "SetModelParams", "SetModelResult", "SetSpawnSwitchParams", "SetSpawnSwitchResult", "ShellBackgroundParams", "ShellBackgroundResult", "ShellRow", "SilenceWaitRow", "SkillFacts", "SkillState", "SpawnSwitch", "SpawnSwitches", "Status", "StepRow", "Stop", "StopReceipt", "StopWord", "StoppedKind", "StoreWaitRow", "Switch", "SwitchSource", "SwitchState", "TaskRow", "TaskState", "TaskStatus", "Terminal", "TerminalCreate", "TerminalCreateParams", "TerminalCreateResult", "TerminalExit", "TerminalKillParams", "TerminalKillResult", "TerminalOutput", "TerminalOutputParams", "TerminalOutputResult", "TerminalReleaseParams", "TerminalReleaseResult", "TerminalWaitForExitParams", "TerminalWaitForExitResult", "TextBlock", "TextDeltaRow", "TextFile", "TextRow", "TodoStatus", "ToolCallRow", "ToolInputDeltaRow", "ToolResultRow", "ToolStatus", "ToolUpdateRow", "Trigger", "TurnInterruptParams", "TurnInterruptResult", "TurnRow", "TurnState", "TypedOutcome", "TypedRequests", "TypedSyncRequests", "UpdateSource", "Usage", "UsageFacts", "Verb", "WaitRow", "When", "WireRule", "Withheld", "WorkItem", "WorkKind", "Workspace", "WriteTextFile"]
