"""One child process: its pipes, its signals and its end."""

import asyncio
import atexit
import codecs
import io
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from ._options import RunOptions
from .errors import CinnabarSpawnError, RunExit

# Seconds from the end of input to SIGTERM, and from SIGTERM to SIGKILL.
_PATIENCE = 5.0
# What the child wrote is in its pipes when it exits. Only something that it started can keep them open for longer.
_DRAIN = 1.0

_living: set["Child"] = set()
os.register_at_fork(after_in_child=_living.clear)


@atexit.register
def _terminate_the_living() -> None:
    for child in list(_living):
        child.send_signal(signal.SIGTERM)


class Child(asyncio.SubprocessProtocol):
    pid: int

    def __init__(self, on_stdout: Callable[[bytes], None], on_stderr: Callable[[str], None]) -> None:
        self._on_stdout = on_stdout
        self._on_stderr = on_stderr
        self._loop = asyncio.get_running_loop()
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), translate=True)
        self._stderr = io.StringIO()
        self._outputs = {1, 2}
        self._timers: list[asyncio.TimerHandle] = []
        self._ended = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    async def start(self, argv: list[str], options: RunOptions) -> None:
        try:
            await self._loop.subprocess_exec(lambda: self, *argv, cwd=options.cwd, env=options.env)
        except (OSError, ValueError) as error:
            raise CinnabarSpawnError(argv[0], error) from error

    @property
    def returncode(self) -> int | None:
        return self._transport.get_returncode()

    @property
    def stderr(self) -> str:
        return self._stderr.getvalue()

    @property
    def takes_input(self) -> bool:
        return not self._stdin.is_closing()

    def write(self, data: bytes) -> None:
        """Input for a child that is going is dropped: how it ends is the news."""
        if self.takes_input:
            self._stdin.write(data)

    async def drain(self) -> None:
        await self._writable.wait()

    def close_input(self) -> None:
        self._stdin.close()

    def send_signal(self, number: int) -> None:
        # The transport's own method polls first, and can reap the child behind the event loop's back.
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def stop(self, *, gently: bool = False) -> None:
        """Ends input, and escalates to SIGKILL. A gentle stop gives the child time before SIGTERM."""
        if not self._ended.is_set():
            self.close_input()
            after = _PATIENCE if gently else 0
            self._timers.append(self._loop.call_later(after, self.send_signal, signal.SIGTERM))
            self._timers.append(self._loop.call_later(after + _PATIENCE, self.send_signal, signal.SIGKILL))

    async def wait(self) -> RunExit:
        await self._ended.wait()
        code = self.returncode
        if code is not None and code < 0:
            names = {int(number): number.name for number in signal.Signals}
            return RunExit(None, names.get(-code, f"signal {-code}"), self.stderr)
        return RunExit(code, None, self.stderr)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
        self.pid = self._transport.get_pid()
        _living.add(self)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 1:
            self._on_stdout(data)
        else:
            self._hear(self._decoder.decode(data))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self._writable.set()
        elif fd == 2:
            self._hear(self._decoder.decode(b"", final=True))
        self._outputs.discard(fd)
        self._end_if_over()

    def process_exited(self) -> None:
        _living.discard(self)
        self._timers.append(self._loop.call_later(_DRAIN, self._transport.close))
        self._end_if_over()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _hear(self, text: str) -> None:
        if text:
            self._stderr.write(text)
            self._on_stderr(text)

    def _end_if_over(self) -> None:
        if not self._outputs and self not in _living:
            for timer in self._timers:
                timer.cancel()
            self._transport.close()
            self._writable.set()
            self._ended.set()
