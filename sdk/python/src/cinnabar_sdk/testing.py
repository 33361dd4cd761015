"""Test a program against recorded rows and replies, with no binary, model or key.

A fixture replays what it was given. It does not simulate Cinnabar.
"""

import asyncio
import json
import os
import secrets
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypedDict, cast

from ._listener import Listening
from ._rows import row_of
from ._wire import ROWS_SCHEMA, RPC_METHOD_NOT_FOUND, message_issues
from .generated import OutcomeRow, SessionRow, TurnRow

__all__ = [
    "Fixture",
    "FixtureReply",
    "FixtureServer",
    "fixture_outcome_row",
    "fixture_session_row",
    "fixture_turn",
    "start_fixture_server",
]

_PROMPT_ID = "fixture-prompt"
_ENVELOPE = {"timestamp": "2000-01-01T00:00:00.000Z", "session_id": "fixture-session"}


class FixtureReply(TypedDict, total=False):
    """A `result` or an `error`, and the JSON-RPC messages that are sent `before` and `after` it."""

    result: Any
    error: Mapping[str, Any]
    before: Sequence[Mapping[str, Any]]
    after: Sequence[Mapping[str, Any]]


class Fixture(TypedDict, total=False):
    rows: Sequence[Mapping[str, Any]]
    """What `run` prints."""
    inputCount: int
    """How many input rows `run` reads first."""
    methods: Mapping[str, Sequence[FixtureReply]]
    """The replies of a runner to each method, in order."""
    answers: Mapping[str, Sequence[Mapping[str, Any]]]
    """The messages that follow the host's answer to a request, by the id of that request."""
    validate: bool
    """False lets a fixture break the protocol on purpose."""


def fixture_session_row(overrides: Mapping[str, Any] | None = None, **fields: Any) -> SessionRow:
    row = {"type": "session", "seq": 1, **_ENVELOPE, "schema": ROWS_SCHEMA, "mode": "default"}
    row |= dict.fromkeys(("version", "cwd", "model"), "fixture")
    row |= {key: [] for key in ("tools", "mcp_servers", "commands", "agents", "skills", "extensions")}
    return cast(SessionRow, {**row, **(overrides or {}), **fields})


def fixture_outcome_row(overrides: Mapping[str, Any] | None = None, **fields: Any) -> OutcomeRow:
    usage = dict.fromkeys(("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens"), 0)
    row = {"type": "outcome", "seq": 3, **_ENVELOPE, "turn": 1, "schema": ROWS_SCHEMA, "turn_id": "fixture-turn"}
    row |= {"status": "completed", "steps": 0, "wall_ms": 0, "api_ms": 0, "usage": usage, "models": {}, "denials": []}
    return cast(OutcomeRow, {**row, **(overrides or {}), **fields})


def fixture_turn(overrides: Mapping[str, Any] | None = None, prompt_id: str = _PROMPT_ID) -> tuple[TurnRow, OutcomeRow]:
    """A turn row, and its outcome with `overrides`.

    In the reply to a `queue/add`, the default `prompt_id` stands for the id of that prompt, so `session.prompt` works.
    """
    outcome = fixture_outcome_row(overrides)
    shared = {key: outcome.get(key) for key in ("timestamp", "session_id", "turn", "turn_id")}
    turn = {"type": "turn", "seq": max(1, outcome["seq"] - 1), **shared, "state": "started", "model": "fixture"}
    return cast(TurnRow, {**turn, "message_ids": [prompt_id]}), outcome


class FixtureServer:
    """Made by `start_fixture_server`. Pass `cinnabar` as the option of that name. Each launch starts the replay."""

    def __init__(self, fixture: Fixture) -> None:
        self.received: list[dict[str, Any]] = []
        """Every input row and JSON-RPC message that the program sent."""
        self._fixture = fixture
        self._token = secrets.token_hex(16)
        self._listening = Listening(self._serve)

    @property
    def cinnabar(self) -> list[str]:
        relay = os.path.join(os.path.dirname(__file__), "_relay.py")
        return [sys.executable, "-I", "-S", relay, str(self._listening.port), self._token]

    @property
    def mercury(self) -> list[str]:
        """Another name for `cinnabar`."""
        return self.cinnabar

    async def close(self) -> None:
        await self._listening.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        greeting = await reader.readline()
        if not greeting.startswith(f'["{self._token}"'.encode()):
            return
        arguments = json.loads(greeting)[1]
        door = arguments[2 if arguments[0] == "--project" else 0]
        code = await (self._play_runner if door == "runner" else self._play_run)(reader, writer)
        writer.write(b"=%d\n" % code)
        await writer.drain()
        # Closing with input unread would reset the connection, and could lose the last lines.
        await reader.read()

    async def _receive(self, reader: asyncio.StreamReader) -> dict[str, Any] | None:
        if not (line := await reader.readline()):
            return None
        self.received.append(json.loads(line))
        return self.received[-1]

    async def _play_run(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
        for _ in range(self._fixture.get("inputCount", 0)):
            if await self._receive(reader) is None:
                return 0
        rows = [_as_written(row) for row in self._fixture.get("rows", ())]
        _send(writer, rows)
        statuses = [row.get("status") for row in rows if row.get("type") == "outcome"]
        return 1 if statuses and statuses[-1] != "completed" else 0

    async def _play_runner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
        replies = {method: deque(recorded) for method, recorded in self._fixture.get("methods", {}).items()}
        while (message := await self._receive(reader)) is not None:
            if "method" not in message:
                _send(writer, self._fixture.get("answers", {}).get(str(message["id"]), ()))
            elif "id" in message:
                missing = {"code": RPC_METHOD_NOT_FOUND, "message": f"the fixture has no reply to {message['method']}"}
                left = replies.get(message["method"])
                reply: FixtureReply = left.popleft() if left else {"error": missing}
                body = {"error": reply["error"]} if "error" in reply else {"result": reply.get("result")}
                answer = {"jsonrpc": "2.0", "id": message["id"], **body}
                prompt_id = message["params"].get("id", _PROMPT_ID) if message["method"] == "queue/add" else _PROMPT_ID
                _send(writer, [*reply.get("before", ()), answer, *reply.get("after", ())], prompt_id)
        return 0


def _as_written(row: Mapping[str, Any]) -> Mapping[str, Any]:
    return cast(Mapping[str, Any], row["raw"]) if row.get("type") == "unknown_row" else row


def _send(writer: asyncio.StreamWriter, messages: Sequence[Mapping[str, Any]], prompt_id: str = _PROMPT_ID) -> None:
    for message in messages:
        writer.write(f">{json.dumps(message).replace(json.dumps(_PROMPT_ID), json.dumps(prompt_id))}\n".encode())


def _faults(fixture: Fixture) -> Iterator[str]:
    rows: list[Any] = list(fixture.get("rows", ()))
    messages = [message for following in fixture.get("answers", {}).values() for message in following]
    for method, replies in fixture.get("methods", {}).items():
        for reply in replies:
            messages += [*reply.get("before", ()), *reply.get("after", ())]
            if ("result" in reply) == ("error" in reply):
                yield f"a reply to {method} needs either a result or an error"
            elif "result" in reply:
                yield from (f"result of {method}: {i}" for i in message_issues(method, "result", reply["result"]))
            elif not isinstance(reply["error"].get("code"), int) or not isinstance(reply["error"].get("message"), str):
                yield f"an error of {method} needs a code and a message"
    for message in messages:
        if message.get("jsonrpc") != "2.0":
            yield f"not a JSON-RPC message: {message}"
        elif message.get("method") == "row":
            rows.append(message.get("params"))
        elif name := message.get("method"):
            yield from (f"params of {name}: {i}" for i in message_issues(name, "params", message.get("params", {})))
    for read in map(row_of, rows):
        if not read.ok:
            yield f"{read.type or 'a'} row: {'; '.join(map(str, read.issues)) or read.reason}"


async def start_fixture_server(fixture: Fixture) -> FixtureServer:
    """Raises ValueError, before it listens, if the fixture breaks the protocol."""
    if fixture.get("validate", True) and (faults := list(_faults(fixture))):
        raise ValueError(f"invalid fixture: {'; '.join(faults)}")
    server = FixtureServer(fixture)
    await server._listening.start()
    return server
