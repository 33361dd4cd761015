"""The `run` door: one headless task."""

import asyncio
import signal
import time
from collections.abc import AsyncIterable
from datetime import UTC, datetime
from typing import Any, Generic, Unpack, cast

from ._command import takes_rows
from ._handle import Handle
from ._inputs import (
    PromptContent,
    PromptInput,
    PromptKwargs,
    ShellKwargs,
    note_row,
    prompt_row,
    shell_row,
    with_plain_schema,
)
from ._options import RunKwargs, RunOptions, settle_options
from ._rows import StreamRow, demand_row, input_row_of, is_main_thread, parse_row
from ._structured import Schema, T, validate_outcome
from ._tasks import fail, fulfil
from ._wire import ROWS_SCHEMA, encode
from .errors import CinnabarError, CinnabarRefusal, RunExit
from .generated import InputRow, OutcomeRow, SessionRow, TypedOutcome

_AFTER_SIGINT = 128 + signal.SIGINT
_AFTER_OTHER_SIGNALS = (128 + signal.SIGTERM, 128 + signal.SIGHUP)


class _Tally:
    """Follows the turn under way, so that it can be given an outcome if an interrupt ends the child first."""

    def __init__(self) -> None:
        self.outcome: OutcomeRow | None = None
        self._envelope: dict[str, Any] = {"seq": 0, "session_id": "", "turn": 1}
        self._open("")

    def _open(self, turn_id: str) -> None:
        self.outcome, self._turn_id, self._began, self._steps = None, turn_id, time.monotonic(), 0
        counts = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
        self._usage: dict[str, Any] = dict.fromkeys(counts, 0)

    def see(self, row: StreamRow) -> None:
        self._envelope = {key: row.get(key, value) for key, value in self._envelope.items()}
        if not is_main_thread(row):
            return
        if row["type"] == "turn":
            self._open(row["turn_id"])
        elif row["type"] == "step":
            self._steps += 1
            self._usage = {key: count + row["usage"].get(key) for key, count in self._usage.items()}
        elif row["type"] == "outcome":
            self.outcome = row

    def interrupted(self) -> OutcomeRow:
        fields = {
            "type": "outcome",
            "seq": self._envelope["seq"] + 1,
            "timestamp": datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z"),
            "schema": ROWS_SCHEMA,
            "turn_id": self._turn_id,
            "status": "interrupted",
            "error": {"class": "interrupt", "message": "The run was interrupted before it wrote an outcome."},
            "steps": self._steps,
            "wall_ms": round((time.monotonic() - self._began) * 1000),
            "api_ms": 0,
            "usage": self._usage,
            "models": {},
            "denials": [],
        }
        return cast(OutcomeRow, self._envelope | fields)


class CinnabarRun(Handle, Generic[T]):
    """A running task, made by `run`. Iterate over it for its rows, and await `outcome` for its result."""

    _door = "run"

    def __init__(self, options: RunOptions) -> None:
        super().__init__(options)
        loop = asyncio.get_running_loop()
        self._session: asyncio.Future[SessionRow] = loop.create_future()
        self._outcome: asyncio.Future[TypedOutcome[T]] = loop.create_future()
        self._tally = _Tally()
        self._prompted = not takes_rows(options)
        self._interrupted = False
        self._own_schemas = False

    @property
    def session(self) -> asyncio.Future[SessionRow]:
        return asyncio.shield(self._session)

    @property
    def outcome(self) -> asyncio.Future[TypedOutcome[T]]:
        """The last turn's outcome, once the process has ended and its inline tools are closed."""
        return asyncio.shield(self._outcome)

    async def send(self, row: InputRow) -> None:
        """Sends one input row to a run that was started with `input="rows"`."""
        if not takes_rows(self.options):
            raise CinnabarError('send: this run takes no input rows; start it with input="rows"')
        if not self.child.takes_input:
            raise CinnabarError("send: the run's input is closed")
        row = with_plain_schema(row, self.options.cwd)
        if not (read := input_row_of(row)).ok:
            raise CinnabarError(f"send: not an input row ({'; '.join(map(str, read.issues)) or read.reason})")
        self.child.write(encode(row))
        self._own_schemas |= "schema" in row
        if not self._prompted:
            self._prompted = True
            if self._interrupted:
                self.interrupt()
        await self.child.drain()

    async def send_prompt(self, content: PromptContent, **options: Unpack[PromptKwargs]) -> None:
        await self.send(prompt_row(content, **options))

    async def send_shell(self, command: str, **options: Unpack[ShellKwargs]) -> None:
        await self.send(shell_row(command, **options))

    async def send_note(self, to: str, content: str, *, id: str | None = None) -> None:
        await self.send(note_row(to, content, id))

    def close_input(self) -> None:
        """The run ends when it has worked through what it was sent."""
        self.child.close_input()

    def interrupt(self) -> None:
        """Sends SIGINT, once there is a prompt to interrupt. The outcome's status is then `interrupted`."""
        self._interrupted = True
        if self._prompted:
            self.child.send_signal(signal.SIGINT)
            if self._tools:
                self._tools.cancel()

    def terminate(self) -> None:
        """Sends SIGTERM. `outcome` then raises CinnabarExitError."""
        self.child.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        """Sends SIGKILL. `outcome` then raises CinnabarExitError."""
        self.child.send_signal(signal.SIGKILL)

    async def _start(self) -> None:
        await super()._start()
        prompt = self.options.prompt
        if self.options.cancel:
            self._tasks.spawn(self._interrupt_on(self.options.cancel))
        if not takes_rows(self.options):
            self.child.write((self.options.stdin or "").encode())
            self.close_input()
        elif isinstance(prompt, AsyncIterable):
            self._tasks.spawn(self._send_all(prompt))
        elif prompt is not None:
            await self._send_first(prompt)

    async def _send_first(self, prompt: PromptContent) -> None:
        try:
            await self.send_prompt(prompt)
        except BaseException:
            await self._abort()
            raise
        if self.options.input != "rows":
            self.close_input()

    async def _send_all(self, prompts: AsyncIterable[str | InputRow]) -> None:
        try:
            async for item in prompts:
                if not self.child.takes_input:
                    break
                await self.send(prompt_row(item) if isinstance(item, str) else item)
        except Exception as error:
            self._break(error)
        self.close_input()

    async def _interrupt_on(self, cancel: asyncio.Event) -> None:
        await cancel.wait()
        self.interrupt()

    def _take(self, line: str) -> None:
        row = demand_row(parse_row(line), line)
        self._tally.see(row)
        if row["type"] == "session":
            fulfil(self._session, row)
        self._feed.add(row)

    def _settle(self, exit: RunExit) -> Exception | None:
        try:
            fulfil(self._outcome, self._conclude(exit))
        except Exception as error:
            fail(self._outcome, error)
            fail(self._session, error)
            return error
        fail(self._session, CinnabarError("the run ended before its session row", exit))
        return None

    def _conclude(self, exit: RunExit) -> TypedOutcome[T]:
        if self._broken:
            raise self._broken
        outcome = self._tally.outcome
        if self._interrupted and (exit.signal == "SIGINT" or exit.code == _AFTER_SIGINT):
            if outcome is None:
                outcome = self._tally.interrupted()
                self._feed.add(outcome)
        elif outcome is None or exit.signal or exit.code in _AFTER_OTHER_SIGNALS:
            raise self._exit_error(exit)
        if outcome["status"] == "refused":
            raise CinnabarRefusal(outcome, exit)
        # The last turn may have had a schema of its own, in place of the run's.
        return validate_outcome(outcome, None if self._own_schemas else self.options.schema)


async def run(
    prompt: PromptInput | None = None,
    *,
    schema: Schema[T] | None = None,
    options: RunOptions | None = None,
    **kwargs: Unpack[RunKwargs],
) -> CinnabarRun[T]:
    """Starts a task and returns at once. Keyword arguments override `options`."""
    settled = settle_options(options, kwargs, prompt=prompt, schema=schema)
    if settled.stdin is not None and takes_rows(settled):
        raise CinnabarError("stdin goes with a text prompt, and this run takes input rows")
    task: CinnabarRun[T] = CinnabarRun(settled)
    await task._start()
    return task
