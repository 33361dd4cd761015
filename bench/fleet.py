#!/usr/bin/env python3
"""Run many live sessions over three hosts on a PostgreSQL with its default settings, and count the connections.

It also times a tool round of a hosted runner on both stores, and a prompt to a session on this host and on another.
The exit code is 1 if a round through the daemon takes over twice the file store's.

usage: bench/fleet.py BINARY [--sessions N] [--rounds N] [--runs N]
"""

import argparse
import base64
import json
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from postgres import ROUNDS, cluster
from scale import Bench, Handler, Json, Model, Ran, ms

HOSTS = 3
STEPS = 5
CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cinnabar'"


class Link:
    def __init__(self, path: str | Path) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(300)
        self.socket.connect(str(path))
        self.lines = self.socket.makefile("rb")

    def until(self, is_wanted: Callable[[Json], bool]) -> Json:
        message: Json
        while not is_wanted(message := json.loads(self.lines.readline())):
            pass
        return message

    def call(self, method: str, params: Json) -> Any:
        self.socket.sendall(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
        answer = self.until(lambda message: "id" in message)
        assert "result" in answer, answer
        return answer["result"]

    def turn(self) -> None:
        self.call("queue/add", {"type": "prompt", "content": "go"})
        ending = json.dumps(self.until(lambda message: '"turn_ended"' in json.dumps(message)))
        assert '"completed"' in ending, ending


class Host:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.socket = bench, next(bench.home.glob("run/*/daemon")).resolve()

    def attach(self, session: str) -> Link:
        """As a window does."""
        words = b"\0".join(word.encode() for pair in self.bench.env.items() for word in pair)
        admission = {
            "id": session,
            "executable": str(self.bench.binary),
            "env": base64.b64encode(words).decode(),
            "folder": str(self.bench.home / "project"),
            "launch": {"mode": "sovereign", "allow_sovereign": True, "title": session},
            "choice": {},
            "newborn": True,
        }
        link = Link(Link(self.socket).call("daemon/admit", admission)["socket"])
        link.call("session/attach", {})
        return link


@contextmanager
def host(binary: Path, store: str) -> Iterator[Host]:
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(binary, Path(home), None)
        bench.env["CINNABAR_STORE"] = store
        Path(home, "project").mkdir()
        bench.time(binary, "daemon", "start")
        try:
            yield Host(bench)
        finally:
            bench.time(binary, "daemon", "stop")


class Crowd(Handler):
    """Has each session run some commands, and lets none end before all are in the middle of their turns."""

    everyone: threading.Barrier

    def do_POST(self) -> None:
        step = self.rfile.read(int(self.headers["content-length"])).count(b'"tool_result"')
        block: Json = {"type": "text", "text": "done"}
        if step < STEPS:
            block = {"type": "tool_use", "id": f"toolu_{step}", "name": "Bash", "input": {"command": f"seq 30{step}"}}
        if step == 1:
            self.everyone.wait(300)
        events = [{"type": "content_block_start", "index": 0, "content_block": block}, {"type": "message_stop"}]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))


def sql(url: str, query: str) -> str:
    return subprocess.run(["psql", "-XAt", url, "-c", query], capture_output=True, text=True, check=True).stdout.strip()


def rounds(files: Host, database: Host, count: int, runs: int) -> float:
    worst = 0.0
    for name, call in ROUNDS.items():
        gaps: list[list[float]] = [[], []]
        for one, own in list(zip((files, database), gaps, strict=True)) * runs:
            link, model = one.attach(session := str(uuid.uuid4())), one.bench.model
            model.calls, model.exchanges = [call] * count, []
            link.turn()
            own += Ran(0, 0, 0, model.exchanges).gaps()
            Link(one.socket).call("board/close", {"id": session})
        usual, relayed = map(median, gaps)
        worst = max(worst, relayed / usual)
        print(f"A {name} round: {ms(relayed)} through the daemon, {ms(usual)} on files; {relayed / usual:.2f}x")
    return worst


def prompts(near: Host, far: Host) -> None:
    session = str(uuid.uuid4())
    for name, one in (("this host", near), ("another host", far)):
        link, seconds = one.attach(session), []
        for _ in range(21):
            started = time.perf_counter()
            link.turn()
            seconds.append(time.perf_counter() - started)
        print(f"A prompt to a session on {name}, until its turn has ended: {ms(median(seconds))}")
    Link(near.socket).call("board/close", {"id": session})


def crowd(hosts: list[Host], url: str, count: int) -> None:
    Crowd.everyone = threading.Barrier(count)
    for one in hosts:
        one.bench.model.RequestHandlerClass = Crowd
    links = [hosts[number % HOSTS].attach(str(uuid.uuid4())) for number in range(count)]
    most, started = 0, time.perf_counter()
    with ThreadPoolExecutor(count) as threads:
        turns = [threads.submit(link.turn) for link in links]
        while not all(turn.done() for turn in turns):
            most = max(most, int(sql(url, CONNECTIONS)))
            time.sleep(0.1)
        seconds = time.perf_counter() - started
        for turn in turns:
            turn.result()
    board = Link(hosts[0].socket)
    board.call("board/watch", {"project": "", "rows": True})
    board.until(lambda news: sum(other["live"] for other in news["params"]["rows"]["elsewhere"]) == count)
    print(f"{count} sessions in mid-turn at once on {HOSTS} hosts, and on one board")
    print(f"Their {count * STEPS} rounds took {seconds:.1f} s")
    print(f"Connections: at most {max(most, int(sql(url, CONNECTIONS)))}, of {sql(url, 'SHOW max_connections')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    binary, Model.request_queue_size = arguments.binary.absolute(), arguments.sessions
    with cluster() as url, ExitStack() as stack:
        files, *hosts = (stack.enter_context(host(binary, store)) for store in ["files"] + [url] * HOSTS)
        worst = rounds(files, hosts[0], arguments.rounds, arguments.runs)
        prompts(hosts[0], hosts[1])
        crowd(hosts, url, arguments.sessions)
    sys.exit(worst > 2)


if __name__ == "__main__":
    main()
