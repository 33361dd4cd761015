"""Finds, among a session's rows, the turn that answers one prompt."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ._rows import StreamRow
from ._tasks import fail, fulfil
from .errors import CinnabarError
from .generated import Facts, OutcomeRow, TurnRow

# A prompt that has left the queue gets this many seconds to appear in a turn row.
_GRACE = 3.0


def _prompts_named_by(row: StreamRow) -> list[str]:
    if row["type"] == "text":
        return [mark["id"] for mark in row.get("in_reply_to", ())]
    return row["message_ids"] if row["type"] == "turn" else []


class PromptWait:
    def __init__(self, id: str) -> None:
        self.id = id
        self.outcome: asyncio.Future[OutcomeRow] = asyncio.get_running_loop().create_future()
        self.started_by: set[str] = set()
        """The prompts that started the answering turn. This one is not among them if it was folded in."""
        self._taken = asyncio.Event()
        self._passed_over: asyncio.Queue[OutcomeRow] = asyncio.Queue()

    def see(self, row: StreamRow, turn: TurnRow | None) -> None:
        """Takes each row of the main thread, and the turn that was open when it came."""
        if self.id in _prompts_named_by(row):
            self._taken.set()
        elif row["type"] == "outcome" and not self.outcome.done():
            # A turn that is refused may never have started, and then no row names its prompt.
            if self._taken.is_set() or (row["status"] == "refused" and turn is None):
                self.started_by = set(turn["message_ids"] if turn else ())
                fulfil(self.outcome, row)
            else:
                self._passed_over.put_nowait(row)

    def abandon(self, why: str) -> None:
        fail(self.outcome, CinnabarError(f"prompt: {why}"))

    async def watch_for_loss(self, facts: Callable[[], Awaitable[Facts]]) -> None:
        """Gives up on a prompt that was folded into a turn which then ended without replying to it."""
        while True:
            ended = await self._passed_over.get()
            # If the runner cannot say, it is going, and its exit settles the wait.
            with suppress(CinnabarError):
                if self._taken.is_set() or any(item["uuid"] == self.id for item in (await facts())["queue"]):
                    continue
                try:
                    await asyncio.wait_for(self._taken.wait(), _GRACE)
                except TimeoutError:
                    self.abandon(
                        f"turn {ended.get('turn')} ended {ended['status']} and the runner holds this prompt neither"
                        " queued nor in a turn; it joined that turn and got no reply, so send it again"
                    )

    async def watch_for_cancel(self, cancel: asyncio.Event) -> None:
        await cancel.wait()
        self.abandon("cancelled")
