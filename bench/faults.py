#!/usr/bin/env python3
"""Kill Cinnabar's processes at random under a busy crew, or leave them at work for long, and audit what is left.

It fails if anything acknowledged is lost, a letter is read twice, a command runs twice, a process is orphaned, the
session stops answering or, in a soak, memory grows. A seed fixes the choices, but not the moments at which they land.

usage: bench/faults.py BINARY (--kills N | --soak MINUTES) [--seed N]
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import socket
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

from chat import ENTER, Window, processes
from scale import Bench, Call, Handler, Json, Model, bash

CREW = [f"mate{number}" for number in range(6)]
ROLES = {"daemon": "--be-the-daemon", "runner": "--host-a-session"}
# Every prompt, message, report and command has a mark of its own, such as `JOB#12#`.
MARK = re.compile(r"[A-Z]+#\d+#")
# It leaves its process group, and ignores a polite request to end.
STRAY = "(trap '' TERM; setsid sleep 15 >/dev/null 2>&1 &)"
PATIENCE, ORPHAN_PATIENCE = 60, 5
GROWTH_MB = 2.0


class Fault(Exception):
    pass


def marks(value: object) -> list[str]:
    return MARK.findall(json.dumps(value))


def bare(text: str) -> list[str]:
    """The mark that is all of a letter. The news of an interruption may quote one."""
    return [text] if MARK.fullmatch(text) else []


class Crew(Model):
    """A lead that hands each job to some of its crew, who run commands, write to the lead and report."""

    request_queue_size = 256

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.RequestHandlerClass = Reading
        self.rng, self.numbers, self.lock = random.Random(seed), count(), threading.Lock()
        self.requests = self.summaries = 0
        # The share of jobs that also launch a new crewmate.
        self.hiring = 0.0
        # What has been in a request, and so must be on disk.
        self.seen: set[str] = set()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Clients are killed on purpose."""

    def mark(self, kind: str) -> str:
        return f"{kind.upper()}#{next(self.numbers)}#"

    def command(self) -> Call:
        stray = STRAY if self.rng.random() < 0.2 else ":"
        return bash(f"echo '{self.mark('ran')}' | tee -a ran; {stray}; seq {self.rng.randrange(400)}")

    def launch(self, name: str) -> Call:
        return "Agent", {"description": name, "name": name, "prompt": self.mark("order"), "run_in_background": True}

    def send(self, to: str, kind: str) -> Call:
        return "SendMessage", {"to": to, "message": self.mark(kind)}

    def lead(self, news: str) -> list[Call]:
        if "MUSTER#" in news:
            return [self.launch(name) for name in CREW]
        if "LAST#" in news:
            return [self.send(name, "order") for name in CREW]
        if "JOB#" not in news:
            return []
        orders = [self.send(name, "order") for name in self.rng.sample(CREW, 3)]
        return [*orders, self.command(), *([self.launch("extra")] if self.rng.random() < self.hiring else [])]

    def crewmate(self) -> list[Call]:
        steps = [[self.command()], [self.send("main", "note")], [self.send(self.rng.choice(CREW), "note")], []]
        return self.rng.choices(steps, [3, 1, 1, 3])[0]

    def answer(self, request: Json) -> list[Json]:
        messages = request["messages"]
        news, system = json.dumps(messages[-1]), json.dumps(request["system"])
        self.seen.update(marks(messages[-2:]))
        if "You write the title" in system or "Write the handoff note" in news:
            return [{"type": "text", "text": "A busy crew"}]
        if "Write a summary of the conversation" in news:
            self.summaries += 1
            return [{"type": "text", "text": "The work goes on."}]
        self.requests += 1
        is_crewmate = "You are a crewmate" in system
        calls = self.crewmate() if is_crewmate else self.lead(news)
        blocks = [{"type": "tool_use", "id": f"toolu_{next(self.numbers)}", "name": n, "input": i} for n, i in calls]
        return blocks or [{"type": "text", "text": self.mark("report" if is_crewmate else "reply")}]


class Reading(Handler):
    server: Crew

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with self.server.lock:
            blocks = self.server.answer(request)
        events = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in [*events, {"type": "message_stop"}]).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))


def read(path: Path) -> str:
    """Empty if its process has gone."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def below(process: Path) -> list[Path]:
    with suppress(OSError):
        children = [Path("/proc", pid) for tasks in process.glob("task/*/children") for pid in read(tasks).split()]
        return children + [deeper for child in children for deeper in below(child)]
    return []


def records(log: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(log.read_text().splitlines(), start=1):
        entry = json.loads(line)
        if entry["seq"] != number:
            raise Fault(f"record {number} of {log} is missing")
        yield from (entry.get("record") or json.loads((log.parent / "blobs" / entry["blob"]).read_text())).items()


class Trial:
    def __init__(self, binary: Path, home: Path, seed: int) -> None:
        self.bench, self.model, self.rng = Bench(binary, home, None), Crew(seed), random.Random(seed)
        self.bench.env["ANTHROPIC_BASE_URL"] = f"http://127.0.0.1:{self.model.server_address[1]}"
        # A small window, so that kills land in compactions too.
        settings = {"models": {self.bench.env["CINNABAR_MODEL"]: {"contextWindow": 24_000}}}
        (home / "settings.json").write_text(json.dumps(settings))
        self.id, self.accepted = str(uuid.uuid4()), set[str]()
        # The processes below each runner that was killed, and when they must be gone.
        self.doomed: list[tuple[float, list[Path]]] = []
        self.project = home / "project"
        self.project.mkdir()
        muster = self.model.mark("muster")
        self.bench.time(binary, "run", "--sovereign", "--session-id", self.id, muster, folder=self.project)
        self.window = self.open()

    def open(self) -> Window:
        return Window(self.bench, "--sovereign", "-r", self.id)

    def in_role(self, role: str) -> list[Path]:
        if role == "window":
            return [Path("/proc", str(self.window.process.pid))]
        found = [process for process in processes(self.bench) if ROLES[role] in read(process / "cmdline")]
        # Until it has started its own program, a child looks like its parent.
        young = {child for process in found for child in below(process)}
        return [process for process in found if process not in young]

    def call(self, method: str, params: Json) -> Any:
        """The runner's result, or None if there is no runner to give one."""
        for path in self.bench.home.glob(f"run/*/{self.id}.sock"):
            with suppress(OSError), socket.socket(socket.AF_UNIX) as link:
                link.settimeout(PATIENCE)
                link.connect(str(path.resolve()))
                link.sendall(
                    f"{json.dumps({'jsonrpc': '2.0', 'id': 1, 'method': method, 'params': params})}\n".encode()
                )
                return json.loads(link.makefile().readline() or "{}").get("result")
        return None

    def queue(self, kind: str) -> bool:
        mark = self.model.mark(kind)
        if self.call("queue/add", {"type": "prompt", "content": mark}) == {"accepted": True}:
            self.accepted.add(mark)
        return mark in self.accepted

    def type(self) -> None:
        if self.window.process.poll() == -signal.SIGKILL:
            self.window = self.open()
        elif self.window.process.poll() is not None:
            raise Fault(f"the window closed by itself, after {bytes(self.window.output[-500:])!r}")
        del self.window.output[:-20_000]
        with suppress(OSError):
            os.write(self.window.master, f"\x1b[200~{self.model.mark('job')}\x1b[201~{ENTER}".encode())

    def until(self, what: str, condition: Callable[[], object], nudge: Callable[[], object] = lambda: None) -> None:
        started = nudged = time.monotonic()
        while not condition():
            if time.monotonic() > started + PATIENCE:
                raise Fault(f"gave up waiting for {what}; the window last drew {bytes(self.window.output[-1500:])!r}")
            if time.monotonic() > nudged + 0.05:
                nudge()
                nudged = time.monotonic()
            time.sleep(0.002)

    def work(self) -> None:
        """Gives a job by the window and one by the socket, and returns while the crew is at them."""
        self.type()
        self.until("a runner", lambda: self.call("session/ping", {}) is not None, self.type)
        goal = self.model.requests + self.rng.randrange(1, 16)
        self.queue("job")
        self.until("the crew to work", lambda: self.model.requests >= goal, self.type)

    def kill(self) -> list[str]:
        time.sleep(self.rng.random() / 200)
        roles = self.rng.sample(["window", "daemon", "runner"], self.rng.choice([1, 1, 2, 3]))
        victims = [(role, process) for role in roles for process in self.in_role(role)]
        doomed = [child for role, process in victims if role == "runner" for child in below(process)]
        for _, process in victims:
            with suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)
        if "window" in roles:
            self.window.process.wait()
        self.doomed.append((time.monotonic() + ORPHAN_PATIENCE, doomed))
        while self.doomed[0][0] < time.monotonic():
            self.forbid(set(self.doomed.pop(0)[1]) & set(processes(self.bench)))
        return [role for role, _ in victims]

    def forbid(self, orphans: set[Path]) -> None:
        if orphans:
            raise Fault(f"orphans: {[read(process / 'cmdline').split(chr(0)) for process in orphans]}")

    def settle(self) -> None:
        def is_quiet() -> bool:
            before = self.model.requests
            time.sleep(0.5)
            facts = self.call("session/facts", {})
            is_busy = not facts or facts["queue"] or any(work["status"] == "running" for work in facts["work"])
            return not is_busy and self.model.requests == before

        self.until("the crew to finish", is_quiet)

    def finish(self) -> str:
        """Lets all work end, closes everything, and holds the logs to what was seen from outside."""
        self.work()
        self.until("the last job to be accepted", lambda: self.queue("last"), self.type)
        self.settle()
        self.window.process.terminate()
        self.window.process.wait()
        deadline = time.monotonic() + ORPHAN_PATIENCE
        while processes(self.bench) and time.monotonic() < deadline:
            time.sleep(0.05)
        self.forbid(set(processes(self.bench)))
        return self.audit()

    def audit(self) -> str:
        logged, taken, posted, heard, started = set[str](), Counter[str](), Counter[str](), Counter[str](), set[str]()
        for log in (self.bench.home / "sessions" / self.id).rglob("session.jsonl"):
            calls: dict[str, list[str]] = {}
            for kind, record in records(log):
                logged.update(marks(record))
                if kind == "input":
                    taken.update(marks(record))
                elif kind == "posted":
                    posted.update(bare(record["letter"]["text"]))
                elif kind == "heard":
                    heard.update(bare(record["text"]))
                elif kind == "replied":
                    calls |= {block["call"]["id"]: marks(block) for block in record["blocks"] if "call" in block}
                elif kind == "tool_started":
                    started.update(calls[record["call_id"]])
        ran = Counter(marks(read(self.project / "ran")))
        faults = {
            "were sent to the model and are in no log": self.model.seen - logged,
            "were accepted and never read": self.accepted - set(taken),
            "were posted and never read": set(posted) - set(heard),
            "ran with no record of their start": set(ran) - started,
            "came twice": {mark for tally in (taken, posted, heard, ran) for mark, n in tally.items() if n > 1},
        }
        if found := [f"{len(some)} {what}, such as {min(some)}" for what, some in faults.items() if some]:
            raise Fault("; ".join(found))
        if not (self.accepted and heard and ran):
            raise Fault("the crew did no work")
        work = f"{len(taken):,} prompts, {len(heard):,} letters and {len(ran):,} commands"
        return f"{work}, with {self.model.summaries:,} compactions: none lost, none repeated, no orphan"


def kills(trial: Trial, number: int) -> None:
    killed, trial.model.hiring = Counter[str](), 0.05
    for _ in range(number):
        trial.work()
        killed.update(trial.kill())
    print(f"{number:,} kills, of {', '.join(f'{n:,} {role}s' for role, n in sorted(killed.items()))}")
    print(trial.finish())


def soak(trial: Trial, minutes: float) -> None:
    """Memory is flat if no process weighs much more in the last quarter than in the second.

    The crew stays the same, since each new crewmate keeps an entry on the roll.
    """
    weights: dict[str, list[float]] = {role: [] for role in ["window", *ROLES]}
    trial.work()
    own, end = {role: trial.in_role(role)[0] for role in weights}, time.monotonic() + minutes * 60
    while time.monotonic() < end:
        for _ in range(10):
            trial.work()
            time.sleep(0.1)
        time.sleep(1)
        for role, process in own.items():
            if not (kilobytes := re.findall(r"^RssAnon:\s+(\d+)", read(process / "status"), re.M)):
                raise Fault(f"the {role} has ended")
            weights[role].append(int(kilobytes[0]) / 1024)
    print(trial.finish())
    grown = []
    for role, samples in weights.items():
        quarters = [median(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4 + 1]) for n in range(4)]
        print(f"The {role}'s data in each quarter: {', '.join(f'{size:.1f}' for size in quarters)} MB")
        grown += [role] if quarters[3] > quarters[1] + GROWTH_MB else []
    if grown:
        raise Fault(f"memory grew by over {GROWTH_MB} MB in: {', '.join(grown)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path)
    length = parser.add_mutually_exclusive_group(required=True)
    length.add_argument("--kills", type=int, metavar="N")
    length.add_argument("--soak", type=float, metavar="MINUTES")
    parser.add_argument("--seed", type=int, default=0)
    options, home = parser.parse_args(), Path(tempfile.mkdtemp()).resolve()
    trial = Trial(options.binary.resolve(), home, options.seed)
    try:
        kills(trial, options.kills) if options.kills else soak(trial, options.soak)
    except Fault as fault:
        raise SystemExit(f"Failed with seed {options.seed}: {fault}. The session is kept in {home}.") from None
    finally:
        for process in processes(trial.bench):
            with suppress(ProcessLookupError):
                os.kill(int(process.name), signal.SIGKILL)
    shutil.rmtree(home)


if __name__ == "__main__":
    main()
