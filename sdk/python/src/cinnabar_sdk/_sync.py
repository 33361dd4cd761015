"""Both doors, for programs that block."""

import asyncio
import functools
from collections.abc import Callable, Coroutine, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from . import generated as wire
from ._attach import AttachKwargs, attach
from ._connect import HostKwargs, connect
from ._feed import Listener, Reader
from ._inputs import PromptContent, PromptInput
from ._options import RunKwargs, RunOptions
from ._portal import Portal
from ._rows import StreamRow
from ._run import run
from ._session import CinnabarSession, RunnerSupport
from ._structured import Schema, T, U
from .errors import CinnabarError, RunExit

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class RunResult(Generic[T]):
    outcome: wire.TypedOutcome[T]
    rows: list[StreamRow]
    exit: RunExit


def run_sync(
    prompt: PromptInput | None = None,
    *,
    schema: Schema[T] | None = None,
    timeout: float | None = None,
    interrupt_on_timeout: bool = False,
    options: RunOptions | None = None,
    **kwargs: Unpack[RunKwargs],
) -> RunResult[T]:
    """Runs a task to its end.

    After `timeout` seconds it ends the child and raises CinnabarError. With `interrupt_on_timeout` it interrupts the
    turn instead, and returns its outcome.
    """

    async def complete() -> RunResult[T]:
        async with await run(prompt, schema=schema, options=options, **kwargs) as task:
            if task.options.input == "rows" and not hasattr(task.options.prompt, "__aiter__"):
                task.close_input()  # No one holds the handle, so no more rows can come.
            try:
                await asyncio.wait_for(task.exit, timeout)
            except TimeoutError:
                if not interrupt_on_timeout:
                    task.terminate()
                    raise CinnabarError(f"run: no outcome within {timeout:g} seconds") from None
                task.interrupt()
            except asyncio.CancelledError:
                task.interrupt()
                raise
        return RunResult(await task.outcome, task.rows, await task.exit)

    with closing(Portal()) as portal:
        return portal.call(complete)


def _blocking(
    method: Callable[Concatenate[CinnabarSession[Any], P], Coroutine[Any, Any, R]],
) -> Callable[Concatenate["SyncSession[Any]", P], R]:
    @functools.wraps(method)
    def call(self: "SyncSession[Any]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._portal.call(lambda: method(self._session, *args, **kwargs))

    return call


class SyncSession(wire.TypedSyncRequests, Generic[T]):
    """A CinnabarSession whose methods block. Handlers and listeners run on its own thread, and must not call it."""

    def __init__(self, *, warm: bool = False, schema: Schema[T] | None = None, **kwargs: Unpack[HostKwargs]) -> None:
        self._open(lambda: connect(warm=warm, schema=schema, **kwargs))

    def _open(self, start: Callable[[], Coroutine[Any, Any, CinnabarSession[T]]]) -> None:
        self._portal = Portal()
        try:
            self._session: CinnabarSession[T] = self._portal.call(start)
        except BaseException:
            self._portal.close()
            raise

    send = _blocking(CinnabarSession.send)
    send_prompt = _blocking(CinnabarSession.send_prompt)
    send_shell = _blocking(CinnabarSession.send_shell)
    send_note = _blocking(CinnabarSession.send_note)
    steer = _blocking(CinnabarSession.steer)
    follow_up = _blocking(CinnabarSession.follow_up)
    withdraw = _blocking(CinnabarSession.withdraw)
    send_now = _blocking(CinnabarSession.send_now)
    interrupt = _blocking(CinnabarSession.interrupt)
    background_shell = _blocking(CinnabarSession.background_shell)
    claim = _blocking(CinnabarSession.claim)
    facts = _blocking(CinnabarSession.facts)
    set_model = _blocking(CinnabarSession.set_model)
    set_effort = _blocking(CinnabarSession.set_effort)
    set_mode = _blocking(CinnabarSession.set_mode)
    set_kit = _blocking(CinnabarSession.set_kit)
    set_spawn_switch = _blocking(CinnabarSession.set_spawn_switch)
    rewind = _blocking(CinnabarSession.rewind)
    file_restore = _blocking(CinnabarSession.file_restore)
    pause_gate = _blocking(CinnabarSession.pause_gate)
    quiesce = _blocking(CinnabarSession.quiesce)
    leave = _blocking(CinnabarSession.leave)
    mcp_action = _blocking(CinnabarSession.mcp_action)
    mcp_tools = _blocking(CinnabarSession.mcp_tools)
    stop_agent = _blocking(CinnabarSession.stop_agent)
    resume_agent = _blocking(CinnabarSession.resume_agent)
    notify = _blocking(CinnabarSession.notify)
    notify_credentials_changed = _blocking(CinnabarSession.notify_credentials_changed)

    @property
    def initialized(self) -> wire.InitializeResult:
        return self._session.initialized

    @property
    def session_id(self) -> str | None:
        return self._session.session_id

    @property
    def last_prompt_id(self) -> str | None:
        return self._session.last_prompt_id

    @property
    def runner_version(self) -> str:
        return self._session.runner_version

    @property
    def file_checkpoints(self) -> wire.FileCheckpoints | None:
        return self._session.file_checkpoints

    @property
    def supports(self) -> RunnerSupport:
        return self._session.supports

    @property
    def rows(self) -> list[StreamRow]:
        return self._session.rows

    @property
    def stderr(self) -> str:
        return self._session.stderr

    @property
    def exit(self) -> RunExit:
        """Blocks until the runner has ended."""

        async def wait() -> RunExit:
            return await self._session.exit

        return self._session._exit.result() if self._portal.closed else self._portal.call(wait)

    @overload
    def prompt(
        self,
        content: PromptContent,
        *,
        schema: None = None,
        timeout: float | None = None,
        interrupt_on_timeout: bool = False,
    ) -> wire.TypedOutcome[T]: ...
    @overload
    def prompt(
        self,
        content: PromptContent,
        *,
        schema: Schema[U] | None,
        timeout: float | None = None,
        interrupt_on_timeout: bool = False,
    ) -> wire.TypedOutcome[U]: ...
    def prompt(
        self,
        content: PromptContent,
        *,
        schema: Schema[Any] | None = None,
        timeout: float | None = None,
        interrupt_on_timeout: bool = False,
    ) -> wire.OutcomeRow:
        """Sends a prompt, and returns the outcome of the turn that answers it."""
        return self._portal.call(
            lambda: self._session.prompt(
                content, schema=schema, timeout=timeout, interrupt_on_cancel=interrupt_on_timeout
            )
        )

    def on(self, type: str, listener: Listener) -> Self:
        self._session.on(type, listener)
        return self

    def off(self, type: str, listener: Listener) -> Self:
        self._session.off(type, listener)
        return self

    def clear_rows(self) -> None:
        self._session.clear_rows()

    def close(self) -> None:
        if not self._portal.closed:
            self._portal.call(self._session.close)
            self._portal.close()

    def __iter__(self) -> Iterator[StreamRow]:
        reader = Reader(self._session._feed)
        while True:
            if not reader.ready:
                self._portal.call(reader.wait)
            if (row := reader.take()) is None:
                return
            yield row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, method: str, params: Any, **timer: Any) -> Any:
        return self._portal.call(lambda: self._session._request(method, params, **timer))


def connect_sync(
    *, warm: bool = False, schema: Schema[T] | None = None, **kwargs: Unpack[HostKwargs]
) -> SyncSession[T]:
    """As `connect`. Close the session, or use it with `with`."""
    return SyncSession(warm=warm, schema=schema, **kwargs)


def attach_sync(address: str, **kwargs: Unpack[AttachKwargs]) -> SyncSession[Any]:
    """As `attach`. Close the session, or use it with `with`."""
    session: SyncSession[Any] = SyncSession.__new__(SyncSession)
    session._open(lambda: attach(address, **kwargs))
    return session
