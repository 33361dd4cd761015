"""An event loop on a thread of its own, so that blocking calls work anywhere, even under another loop."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from .errors import CinnabarError

T = TypeVar("T")


class Portal:
    def __init__(self) -> None:
        self.closed = False
        self._stop = asyncio.Event()
        started: Future[asyncio.AbstractEventLoop] = Future()
        # A daemon, so that a session that was never closed cannot keep the program from exiting.
        self._thread = threading.Thread(target=lambda: asyncio.run(self._idle(started)), name="cinnabar", daemon=True)
        self._thread.start()
        self._loop = started.result()

    def call(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if threading.current_thread() is self._thread:
            raise CinnabarError("a callback cannot call its own SyncSession, which would wait for that callback")
        if self.closed:
            raise CinnabarError("the session is closed")
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After KeyboardInterrupt the work is still running.

    def close(self) -> None:
        """Cancels what is still running, which ends any child, and waits for that."""
        if not self.closed:
            self.closed = True
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    async def _idle(self, started: Future[asyncio.AbstractEventLoop]) -> None:
        started.set_result(asyncio.get_running_loop())
        await self._stop.wait()
