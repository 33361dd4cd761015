"""What a run and a session share: a child, its rows, its inline tools, and one way of ending."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import ClassVar, Self

from ._child import Child
from ._command import argv_of, find_executable, with_inline_tools, with_private_tokens
from ._feed import Feed, Listener, Reader
from ._options import RunOptions
from ._rows import StreamRow
from ._structured import bad_schema
from ._tasks import Tasks, fulfil
from ._tool_server import ToolServer, serve_tools
from ._wire import Lines
from .errors import CinnabarError, CinnabarExitError, CinnabarUsageError, CinnabarWireError, Door, RunExit

_USAGE = 2


class Handle(ABC):
    _door: ClassVar[Door]

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self._feed = Feed(options.max_rows)
        self._lines = Lines()
        self._tasks = Tasks()
        self._tools: ToolServer | None = None
        self._broken: Exception | None = None
        self._exit: asyncio.Future[RunExit] = asyncio.get_running_loop().create_future()
        self.child = Child(self._read, lambda text: self._feed.emit("stderr", text))
        if options.on_stderr:
            self._feed.on("stderr", options.on_stderr)

    @property
    def rows(self) -> list[StreamRow]:
        """The rows so far, or the session row and the latest, `max_rows` in all."""
        return self._feed.rows

    @property
    def stderr(self) -> str:
        return self.child.stderr

    @property
    def exit(self) -> asyncio.Future[RunExit]:
        """Settles once the process has ended and its inline tools are closed. It never raises."""
        return asyncio.shield(self._exit)

    def on(self, type: str, listener: Listener) -> Self:
        """Listens to one type of row, to every "row", to "stderr", or to a session's other "notification"s."""
        self._feed.on(type, listener)
        return self

    def off(self, type: str, listener: Listener) -> Self:
        self._feed.off(type, listener)
        return self

    def clear_rows(self) -> None:
        self._feed.clear()

    def __aiter__(self) -> AsyncIterator[StreamRow]:
        return Reader(self._feed)

    async def close(self) -> None:
        """Ends the child's input and waits for its exit, with SIGTERM after five seconds and SIGKILL after ten."""
        self.child.stop(gently=True)
        await self.exit

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @abstractmethod
    def _take(self, line: str) -> None:
        """Reads one line of standard output."""

    @abstractmethod
    def _settle(self, exit: RunExit) -> Exception | None:
        """Settles all that waits on the child, and returns the error that iteration ends with."""

    async def _start(self) -> None:
        options = replace(self.options, cinnabar=find_executable(self.options))
        try:
            if options.tools:
                self._tools = await serve_tools(options.tools)
                options = with_inline_tools(options, self._tools)
            options = with_private_tokens(options)
            await self.child.start(argv_of(options, self._door), options)
        except BaseException:
            if self._tools:
                await self._tools.close()
            raise
        self._supervisor = asyncio.create_task(self._supervise())

    async def _abort(self) -> None:
        self.child.stop()
        await self.exit

    async def _supervise(self) -> None:
        try:
            await self.child.wait()
        except asyncio.CancelledError:
            # The event loop is shutting down with this handle still open.
            self.child.stop()
            raise
        finally:
            exit = await self.child.wait()
            if isinstance(self._broken, CinnabarWireError):
                self._broken.exit = exit
            if self._tools:
                await self._tools.close()
            await self._end_tasks()
            self._feed.end(self._settle(exit))
            fulfil(self._exit, exit)

    async def _end_tasks(self) -> None:
        await self._tasks.close()

    def _read(self, chunk: bytes) -> None:
        if self._broken is None:
            try:
                for line in self._lines.feed(chunk):
                    self._take(line)
            except Exception as error:
                self._break(error)

    def _break(self, error: Exception) -> None:
        """Ends the child, and has everything that waits on it raise `error`."""
        self._broken = self._broken or error
        self.child.stop()

    def _exit_error(self, exit: RunExit) -> CinnabarError:
        if exit.code != _USAGE:
            return CinnabarExitError(exit, self._door)
        if "--schema" in exit.stderr and "not a json schema" in exit.stderr.lower():
            error = bad_schema(exit.stderr.strip())
            error.exit = exit
            return error
        return CinnabarUsageError(exit, self._door)
