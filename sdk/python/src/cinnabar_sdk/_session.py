"""The `runner` door: a session that a program hosts."""

import asyncio
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Generic, TypedDict, Unpack, cast, overload

from . import generated as wire
from ._handle import Handle
from ._inputs import PromptContent, PromptKwargs, ShellKwargs, note_row, prompt_row, shell_row, with_plain_schema
from ._options import RunOptions
from ._prompt import PromptWait
from ._rows import demand_row, is_main_thread, row_of
from ._rpc import HostHandler, Peer
from ._structured import Schema, T, U, resolve_schema, validate_outcome
from ._tasks import Tasks, fail
from ._wire import present
from .errors import CinnabarError, CinnabarRefusal, RunExit

_DEFAULT_TIMEOUT = 30.0
# These wait for a boot, for the model, or for a person who is signing in.
_TIMEOUTS = {"initialize": None, "session/leave": None, "session/claim": 45.0, "mcp/action": 300.0}


class RunnerSupport(TypedDict):
    per_turn_schema: bool
    file_checkpoints: bool


def runner_support(initialized: Mapping[str, Any] | None) -> RunnerSupport:
    """Both features came with the `file_checkpoints` field of the answer to `initialize`, which Cinnabar sends."""
    current = "file_checkpoints" in (initialized or {})
    return {"per_turn_schema": current, "file_checkpoints": current}


class CinnabarSession(Handle, wire.TypedRequests, Generic[T]):
    """A live session, made by `connect` or `attach`. Close it, or use it with `async with`."""

    _door = "runner"
    _has_timers = True
    initialized: wire.InitializeResult

    def __init__(self, options: RunOptions, handlers: Mapping[str, HostHandler]) -> None:
        super().__init__(options)
        self.last_prompt_id: str | None = None
        """The user-message id of the last prompt that the runner accepted."""
        self._peer = Peer(self.child.write, handlers, self._notified, self._tasks)
        self._wait: PromptWait | None = None
        self._turn: wire.TurnRow | None = None
        self._with_own_schema: set[str] = set()

    @property
    def session_id(self) -> str | None:
        """None for a warm runner, until it is claimed."""
        return self.initialized["session_id"]

    @property
    def runner_version(self) -> str:
        return self.initialized["runner"]["version"]

    @property
    def file_checkpoints(self) -> wire.FileCheckpoints | None:
        return self.initialized.get("file_checkpoints")

    @property
    def supports(self) -> RunnerSupport:
        return runner_support(self.initialized)

    @overload
    async def prompt(
        self,
        content: PromptContent,
        *,
        schema: None = None,
        timeout: float | None = None,
        cancel: asyncio.Event | None = None,
        interrupt_on_cancel: bool = False,
    ) -> wire.TypedOutcome[T]: ...
    @overload
    async def prompt(
        self,
        content: PromptContent,
        *,
        schema: Schema[U] | None,
        timeout: float | None = None,
        cancel: asyncio.Event | None = None,
        interrupt_on_cancel: bool = False,
    ) -> wire.TypedOutcome[U]: ...
    async def prompt(
        self,
        content: PromptContent,
        *,
        schema: Schema[Any] | None = None,
        timeout: float | None = None,
        cancel: asyncio.Event | None = None,
        interrupt_on_cancel: bool = False,
    ) -> wire.OutcomeRow:
        """Sends a prompt, and returns the outcome of the turn that answers it.

        `timeout`, `cancel` and cancelling the task end only the wait. With `interrupt_on_cancel` they also withdraw
        the prompt, or interrupt the turn that took it.
        """
        if self._wait:
            raise CinnabarError("prompt: another prompt is being awaited; use steer() or follow_up() meanwhile")
        if cancel and cancel.is_set():
            raise CinnabarError("prompt: cancelled")
        schema = resolve_schema(schema, self.options.cwd)
        self._wait = wait = PromptWait(str(uuid.uuid4()))
        watchers = Tasks()
        try:
            async with asyncio.timeout(timeout):
                if not (queued := await self.send_prompt(content, id=wait.id, schema=schema))["accepted"]:
                    raise CinnabarError(f"prompt: not accepted ({queued.get('reason')})")
                watchers.spawn(wait.watch_for_loss(self.facts))
                if cancel:
                    watchers.spawn(wait.watch_for_cancel(cancel))
                outcome = await wait.outcome
        except BaseException as error:
            gave_up = isinstance(error, TimeoutError | asyncio.CancelledError) or (cancel and cancel.is_set())
            if gave_up and interrupt_on_cancel:
                await self._take_back(wait.id)
            if isinstance(error, TimeoutError):
                raise CinnabarError(f"prompt: no answer within {timeout:g} seconds") from None
            raise
        finally:
            self._wait = None
            await watchers.close()
        if outcome["status"] == "refused":
            raise CinnabarRefusal(outcome)
        if wait.id not in wait.started_by:
            # The turn answered to the schema of the prompt that started it, and not to this one's.
            return validate_outcome(outcome, None if self._with_own_schema & wait.started_by else self.options.schema)
        return validate_outcome(outcome, schema or self.options.schema)

    async def send(self, row: wire.InputRow) -> wire.QueueAddResult:
        """Queues one input row, and returns as soon as the runner has it."""
        if self.session_id is None:
            raise CinnabarError("session is unclaimed; call claim() before prompting")
        if row["type"] != "prompt":
            return await self.request("queue/add", row)
        id = row.get("id") or str(uuid.uuid4())
        row = with_plain_schema({**row, "id": id}, self.options.cwd)
        if "schema" in row:
            self._with_own_schema.add(id)
        result = await self.request("queue/add", row)
        if result["accepted"]:
            self.last_prompt_id = id
        return result

    async def send_prompt(self, content: PromptContent, **options: Unpack[PromptKwargs]) -> wire.QueueAddResult:
        return await self.send(prompt_row(content, **options))

    async def send_shell(self, command: str, **options: Unpack[ShellKwargs]) -> wire.QueueAddResult:
        return await self.send(shell_row(command, **options))

    async def send_note(self, to: str, content: str, *, id: str | None = None) -> wire.QueueAddResult:
        return await self.send(note_row(to, content, id))

    async def steer(
        self, content: PromptContent, *, id: str | None = None, schema: Schema[Any] | None = None
    ) -> wire.QueueAddResult:
        """Interrupts the running turn, and runs this prompt before any other."""
        return await self.send_prompt(content, id=id, schema=schema, priority="now")

    async def follow_up(
        self, content: PromptContent, *, id: str | None = None, schema: Schema[Any] | None = None
    ) -> wire.QueueAddResult:
        """Runs this prompt after the running turn."""
        return await self.send_prompt(content, id=id, schema=schema, priority="later")

    async def withdraw(self, id: str) -> wire.QueueWithdrawResult:
        return await self.request("queue/withdraw", {"id": id})

    async def send_now(self) -> wire.SendNowResult:
        """Delivers waiting input into the running turn, and moves what the turn waits on to the background."""
        return await self.request("session/send_now")

    async def interrupt(self, **options: Unpack[wire.InterruptParams]) -> wire.InterruptResult:
        """Ends the running turn. `hard` ends background shells too. A stale `turn_id` does nothing."""
        return await self.request("turn/interrupt", cast(wire.InterruptParams, present(**options)))

    async def background_shell(self) -> wire.ShellBackgroundResult:
        return await self.request("shell/background")

    async def claim(
        self,
        *,
        session_id: str,
        model: str | None = None,
        mode: str | None = None,
        effort: str | None = None,
        resume: bool | None = None,
        restart_reason: str | None = None,
    ) -> wire.ClaimResult:
        """Gives a warm runner its session."""
        params = present(model=model, mode=mode, effort=effort, resume=resume, restart_reason=restart_reason)
        return await self.request("session/claim", cast(wire.ClaimParams, {"session_id": session_id, **params}))

    async def facts(self) -> wire.Facts:
        return await self.request("session/facts")

    async def set_model(self, model: str) -> wire.SetModelResult:
        return await self.request("session/set_model", {"model": model})

    async def set_effort(self, effort: str) -> wire.SetEffortResult:
        return await self.request("session/set_effort", {"effort": effort})

    async def set_mode(self, mode: str) -> wire.SetModeResult:
        """Applies at once, and open asks are judged again."""
        return await self.request("session/set_mode", {"mode": mode})

    async def set_kit(self, kit: wire.Kit) -> wire.SetKitResult:
        """Chooses the session's MCP servers, skills and extensions."""
        return await self.request("session/set_kit", {"kit": kit})

    async def set_spawn_switch(self, switch: wire.SpawnSwitch, on: bool) -> wire.SetSpawnSwitchResult:
        return await self.request("session/set_spawn_switch", {"switch": switch, "on": on})

    async def rewind(self, user_message_id: str, mode: wire.RewindMode, dry_run: bool = False) -> wire.RewindResult:
        params: wire.RewindParams = {"user_message_id": user_message_id, "mode": mode, "dry_run": dry_run}
        return await self.request("session/rewind", params)

    async def file_restore(
        self,
        action: wire.RestoreAction,
        *,
        user_message_id: str | None = None,
        file_path: str | None = None,
        dry_run: bool | None = None,
    ) -> wire.RewindResult:
        """Returns one file to how it was at a user message, or undoes the last restore."""
        params = present(user_message_id=user_message_id, file_path=file_path, dry_run=dry_run)
        return await self.request("session/file_restore", cast(wire.FileRestoreParams, {"action": action, **params}))

    async def pause_gate(self, paused: bool) -> wire.PauseGateResult:
        """Halts every agent at its next safe point, or lets them go on."""
        return await self.request("session/pause_gate", {"paused": paused})

    async def quiesce(self, action: wire.QuiesceAction, token: str) -> wire.QuiesceResult:
        """Parks an idle session in two steps: `prepare`, and then `commit`, which ends the runner."""
        return await self.request("session/quiesce", {"action": action, "token": token})

    async def leave(self) -> wire.LeaveResult:
        return await self.request("session/leave")

    async def mcp_action(self, name: str, action: wire.McpAction) -> wire.McpActionResult:
        return await self.request("mcp/action", {"name": name, "action": action})

    async def mcp_tools(self, name: str) -> wire.McpToolsResult:
        return await self.request("mcp/tools", {"name": name})

    async def stop_agent(self, agent_id: str, note: str | None = None) -> wire.AgentStopResult:
        return await self.request("agent/stop", cast(wire.AgentParams, present(agent_id=agent_id, note=note)))

    async def resume_agent(self, agent_id: str, note: str | None = None) -> wire.AgentResumeResult:
        return await self.request("agent/resume", cast(wire.AgentParams, present(agent_id=agent_id, note=note)))

    async def notify(self, method: str, params: Any = None) -> None:
        self._peer.notify(method, {} if params is None else params)
        await self.child.drain()

    async def notify_credentials_changed(self, params: dict[str, Any] | None = None) -> None:
        await self.notify("credentials/changed", params)

    async def _request(self, method: str, params: Any, **timer: Any) -> Any:
        timeout = timer.pop("timeout", _TIMEOUTS.get(method, _DEFAULT_TIMEOUT) if self._has_timers else None)
        if timer:
            raise TypeError(f"request() takes no argument called {', '.join(timer)}")
        result = await self._peer.request(method, {} if params is None else params, timeout)
        # Here, and not in the named methods, so that a plain request() keeps the session's state too.
        if method == "session/claim":
            self.initialized["session_id"] = result["session_id"]
        elif method == "queue/withdraw" and result["withdrawn"] and self._wait and self._wait.id == params["id"]:
            self._wait.abandon("withdrawn")
        return result

    async def _take_back(self, id: str) -> None:
        # A runner that cannot answer is going anyway, and the caller is owed the reason why its wait ended.
        with suppress(CinnabarError):
            if not (await self.withdraw(id))["withdrawn"] and self._turn:
                await self.interrupt(turn_id=self._turn["turn_id"])

    def _take(self, line: str) -> None:
        self._peer.receive(line)

    def _notified(self, method: str, params: Any, line: str) -> None:
        if method != "row":
            self._feed.emit("notification", {"method": method, "params": params})
            return
        row = demand_row(row_of(params), line)
        if is_main_thread(row):
            if self._wait:
                self._wait.see(row, self._turn)
            if row["type"] == "turn":
                self._turn = row
            elif row["type"] == "outcome":
                self._turn = None
        self._feed.add(row)

    async def _end_tasks(self) -> None:
        self._peer.cancel_handlers()
        await super()._end_tasks()

    def _settle(self, exit: RunExit) -> Exception | None:
        error = self._broken or self._exit_error(exit)
        self._peer.end(error)
        if self._wait:
            fail(self._wait.outcome, error)
        return error if self._broken or exit.code != 0 else None
