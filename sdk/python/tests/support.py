"""Ways to wait on a condition, to pick rows out, and to stand in for the binary."""

import asyncio
import os
import sys
import uuid

from scripted import PATIENCE

READY = {
    "protocol": 1,
    "runner": {"version": "0.1.0", "pid": 1},
    "session_id": "fixture-session",
    "file_checkpoints": {"capture": True, "source": "initialize"},
}


def rpc(method, params, **more):
    return {"jsonrpc": "2.0", "method": method, "params": params, **more}


def new_id():
    return str(uuid.uuid4())


def of_type(rows, kind):
    return [row for row in rows if row["type"] == kind]


def python(source):
    """A stand-in for the binary."""
    return [sys.executable, "-I", "-S", "-c", source]


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def rows_seen(handle, kind, count=1):
    """Waits until `count` rows of a type have come, and returns all of that type."""
    arrived = asyncio.Event()

    def wake(_):
        arrived.set()

    handle.on(kind, wake)
    async with asyncio.timeout(PATIENCE):
        while len(rows := of_type(handle.rows, kind)) < count:
            await arrived.wait()
            arrived.clear()
    handle.off(kind, wake)
    return rows


async def facts_until(session, holds):
    """Each round trip to the runner paces the next."""
    async with asyncio.timeout(PATIENCE):
        while not holds(facts := await session.facts()):
            pass
    return facts


class Gate:
    """A shell `command` that runs until `open` gives it its output."""

    def __init__(self, path):
        os.mkfifo(path)
        self._path = path
        self._writer = None
        self.command = f"cat {path}"

    async def reached(self):
        try:
            async with asyncio.timeout(PATIENCE):
                self._writer = await asyncio.to_thread(open, self._path, "w")
        except BaseException:
            os.close(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK))  # Frees the thread.
            raise

    def open(self, output="opened"):
        self._writer.write(output)
        self.close()

    def close(self):
        if self._writer:
            self._writer.close()
