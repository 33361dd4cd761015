"""Background work that ends with its owner."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Tasks:
    """Unlike a TaskGroup, it is not tied to the task that made it."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def close(self) -> None:
        # A callback that was just told through its `cancelled` event gets to see that first.
        await asyncio.sleep(0)
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.wait(self._running)


def fail(future: asyncio.Future[Any], error: BaseException) -> None:
    """Fails a future that may be settled already, or that no one may ever await."""
    if not future.done():
        future.set_exception(error)
        future.exception()


def fulfil(future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)
