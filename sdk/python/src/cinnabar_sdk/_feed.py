"""Hands rows to a program: kept in a list, told to listeners, and queued for iteration."""

import asyncio
from collections import deque
from collections.abc import Callable, MutableSequence
from typing import Any, Self, TypeAlias
from weakref import WeakSet

from ._rows import StreamRow

Listener: TypeAlias = Callable[[Any], object]


def _trim(rows: MutableSequence[StreamRow], most: int) -> None:
    """Drops the oldest rows, but the session row only when there is no room for another."""
    while len(rows) > most:
        del rows[1 if most > 1 and rows[0]["type"] == "session" else 0]


class Feed:
    def __init__(self, max_rows: int | None) -> None:
        self.rows: list[StreamRow] = []
        self.unread: deque[StreamRow] = deque()
        self.readers: WeakSet[Reader] = WeakSet()
        self.changed = asyncio.Event()
        self.ended = False
        self.error: BaseException | None = None
        self._max_rows = max_rows
        # Tuples, so that a listener may add or remove listeners.
        self._listeners: dict[str, tuple[Listener, ...]] = {}

    def on(self, event: str, listener: Listener) -> None:
        self._listeners[event] = (*self._listeners.get(event, ()), listener)

    def off(self, event: str, listener: Listener) -> None:
        self._listeners[event] = tuple(other for other in self._listeners.get(event, ()) if other != listener)

    def emit(self, event: str, value: Any) -> None:
        for listener in self._listeners.get(event, ()):
            try:
                listener(value)
            except Exception as error:
                context = {"message": f"a listener for {event!r} raised", "exception": error}
                asyncio.get_running_loop().call_exception_handler(context)

    def add(self, row: StreamRow) -> None:
        self.rows.append(row)
        self.unread.append(row)
        if self._max_rows is not None:
            _trim(self.rows, self._max_rows)
            # A loop that is under way misses nothing, even when one read brings more rows than are kept.
            if not self.readers:
                _trim(self.unread, self._max_rows)
        self.changed.set()
        self.emit("row", row)
        self.emit(row["type"], row)

    def clear(self) -> None:
        self.rows.clear()
        if not self.readers:
            self.unread.clear()

    def end(self, error: BaseException | None) -> None:
        self.ended, self.error = True, error
        self.changed.set()


class Reader:
    """Takes each row once, so a second loop goes on where the first one broke off."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        feed.readers.add(self)

    @property
    def ready(self) -> bool:
        return bool(self._feed.unread) or self._feed.ended

    async def wait(self) -> None:
        while not self.ready:
            self._feed.changed.clear()
            await self._feed.changed.wait()

    def take(self) -> StreamRow | None:
        """Once `ready`: the next row, or None after the last."""
        if self._feed.unread:
            return self._feed.unread.popleft()
        if self._feed.error:
            raise self._feed.error
        return None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> StreamRow:
        await self.wait()
        if (row := self.take()) is None:
            raise StopAsyncIteration
        return row
