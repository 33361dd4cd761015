#!/usr/bin/env python3
"""Time the Python SDK against a scripted model on loopback, beside claude-agent-sdk.

usage: bench/sdk.py BINARY [--claude EXECUTABLE] [--runs N]

With --claude, claude-agent-sdk must be installed, and everything runs in namespaces with no network but loopback.
"""

import argparse
import asyncio
import importlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any, ClassVar

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "sdk/python/src"))

from cinnabar_sdk import connect, run, run_sync

MODEL = "claude-sonnet-4-6"
KEY = "sk-ant-bench-000000000000000000000"
ROUNDS = 200
DELTAS = 20_000


def stream(block: dict[str, Any], deltas: list[dict[str, str]], stop: str) -> bytes:
    message = {"id": "msg", "type": "message", "role": "assistant", "model": MODEL, "content": []}
    events: list[dict[str, Any]] = [
        {"type": "message_start", "message": {**message, "usage": {"input_tokens": 10, "output_tokens": 0}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


def say(text: str, times: int = 1) -> bytes:
    return stream({"type": "text", "text": ""}, [{"type": "text_delta", "text": text}] * times, "end_turn")


def glob(number: int) -> bytes:
    block = {"type": "tool_use", "id": f"toolu_{number}", "name": "Glob", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps({"pattern": f"*.{number}"})}
    return stream(block, [delta], "tool_use")


class Model(BaseHTTPRequestHandler):
    """Sends each of `script`, and otherwise says `done`. It never parses a request."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    script: ClassVar[deque[bytes]] = deque()

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        body = self.script.popleft() if self.script else say("done")
        head = f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, list[float]] = {}
        self.start()

    def start(self) -> None:
        self._began = time.perf_counter()

    def lap(self, name: str, answer: object = "done") -> None:
        self.laps.setdefault(name, []).append((time.perf_counter() - self._began) * 1000)
        if answer != "done":
            sys.exit(f"{name}: the answer was {answer!r}")
        self.start()

    def median(self, name: str) -> float:
        """Without the first run, which warms the caches."""
        return median(self.laps[name][1:])


async def our_session(watch: Stopwatch) -> None:
    watch.start()
    async with await connect() as session:
        watch.lap("connect() to ready")
        watch.lap("first prompt(), one step", (await session.prompt("Say done")).get("answer"))
        watch.lap("second prompt(), one step", (await session.prompt("Say done")).get("answer"))


async def their_session(watch: Stopwatch, executable: Path) -> None:
    peer = importlib.import_module("claude_agent_sdk")

    async def prompt() -> object:
        await client.query("Say done")
        return [message async for message in client.receive_response()][-1].result

    watch.start()
    async with peer.ClaudeSDKClient(peer.ClaudeAgentOptions(cli_path=executable, model=MODEL)) as client:
        watch.lap("connect() to ready")
        watch.lap("first prompt(), one step", await prompt())
        watch.lap("second prompt(), one step", await prompt())


async def our_runs(watch: Stopwatch) -> None:
    watch.start()
    watch.lap("run_sync(), one step", run_sync("Say done").outcome.get("answer"))

    async with await connect() as session:
        Model.script.extend(map(glob, range(ROUNDS)))
        watch.start()
        watch.lap(f"prompt(), {ROUNDS} tool rounds", (await session.prompt("Look")).get("answer"))

    Model.script.append(say("word ", DELTAS))
    watch.start()
    words = sum(
        [row["text"].count("word") async for row in await run("Talk", partial=True) if row["type"] == "text_delta"]
    )
    watch.lap(f"run(partial=True), {DELTAS:,} deltas", "done" if words == DELTAS else f"{words} words")


def isolate() -> None:
    """Starts again as process 1 of new namespaces, so that the peer reaches nothing and nothing outlives it."""
    if os.getpid() != 1:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        flags = [*user, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def move_into(scratch: Path, binary: Path, port: int) -> None:
    (project := scratch / "project").mkdir()
    os.chdir(project)
    settings = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    (scratch / ".claude.json").write_text(json.dumps(settings))
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(
        PATH=path,
        HOME=str(scratch),
        TMPDIR=str(scratch),
        ANTHROPIC_BASE_URL=f"http://127.0.0.1:{port}",
        ANTHROPIC_API_KEY=KEY,
        CINNABAR_BIN=str(binary),
        CINNABAR_MODEL=f"anthropic/{MODEL}",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK="1",
    )


def table(ours: Stopwatch, theirs: Stopwatch) -> Iterator[str]:
    yield "| Median | cinnabar-sdk | claude-agent-sdk | Ratio |\n|---|---|---|---|"
    for name in ours.laps:
        mine = ours.median(name)
        beside = f"{theirs.median(name):.1f} ms | {theirs.median(name) / mine:.1f}x" if name in theirs.laps else "|"
        yield f"| {name} | {mine:.1f} ms | {beside} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda text: Path(text).resolve())
    parser.add_argument("--claude", type=lambda text: Path(text).resolve())
    parser.add_argument("--runs", type=int, default=10)
    arguments = parser.parse_args()
    if arguments.claude:
        isolate()
    ours, theirs = Stopwatch(), Stopwatch()
    with tempfile.TemporaryDirectory() as scratch, ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        move_into(Path(scratch), arguments.binary, server.server_port)
        for _ in range(arguments.runs + 1):
            asyncio.run(our_session(ours))
            asyncio.run(our_runs(ours))
            if arguments.claude:
                asyncio.run(their_session(theirs, arguments.claude))
    print(*table(ours, theirs), sep="\n")


if __name__ == "__main__":
    main()
