#!/usr/bin/env python3
"""Measure coding agents side by side, from outside, against one scripted model.

usage: bench/race.py NAME=EXECUTABLE... [--only SCENARIO,...] [--rounds N] [--json FILE] [--chart FILE]

Each NAME is one of those in agents.py. This needs Linux, `unshare` and `ip`.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import threading
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from arena import Arena, Window, cpu_ms, isolate, memory_mb, wait_for
from model import Reply, Request
from standings import Figures, chart, table

now = time.perf_counter


def oneshot(arena: Arena, _: argparse.Namespace) -> Figures:
    """A headless run that gets a one-word answer, with no daemon already up."""
    first, whole = [], []
    for _run in range(8):
        arena.model.requests.clear()
        started = now()
        assert "done" in arena.run([*arena.launch.run, "Say done."]), "the answer was not printed"
        whole.append(now() - started)
        first.append(arena.model.requests[0].arrived - started)
        arena.kill_all()
    return {
        "start to first request, ms": median(first[1:]) * 1e3,
        "one-shot run, ms": median(whole[1:]) * 1e3,
        "first request, kB": arena.model.requests[0].size / 1e3,
    }


def rounds(arena: Arena, options: argparse.Namespace) -> Figures:
    """One turn of many shell calls, then a resume of that session."""
    requests = arena.model.requests
    memory: list[float] = []

    def script(request: Request) -> Reply:
        if len(requests) > 1:
            assert f"round-{len(requests) - 1}-ran" in json.dumps(request.history[-3:]) or memory, (
                "the command's output did not come back"
            )
            requests[-2].body = {}
        if len(requests) <= options.rounds:
            return Reply(calls=[request.shell(f"cat notes.txt; echo round-$(({len(requests)}))-ran")])
        memory.append(memory_mb())
        return Reply(["done"])

    arena.model.script = script
    arena.run([*arena.launch.run, "Read the notes many times."], 900)
    assert len(requests) == options.rounds + 1, f"{len(requests)} requests"
    gaps = [b.arrived - a.answered for a, b in pairwise(requests)]
    figures = {
        "tool round, ms": median(gaps) * 1e3,
        "tool round (last 20), ms": median(gaps[-20:]) * 1e3,
        "memory after the rounds, MB": memory[0],
    }
    resumes = []
    for _run in range(5):
        arena.kill_all()
        seen, started = len(requests), now()
        arena.run([*arena.launch.resume, "Go on."])
        assert "round-1-ran" in json.dumps(requests[seen].history), "the resumed request lacks the history"
        resumes.append(requests[seen].arrived - started)
    return figures | {"resume to first request, ms": median(resumes) * 1e3}


def stream(arena: Arena, _: argparse.Namespace) -> Figures:
    """A reply of 20,000 deltas, from its first byte to the run's exit."""
    arena.model.script = lambda _: Reply([f"word{n}" + ("\n" if n % 12 == 11 else " ") for n in range(20_000)])
    times = []
    for _run in range(3):
        assert "word19999" in arena.run([*arena.launch.run, "Talk."]), "the reply was cut"
        times.append(now() - arena.model.requests[-1].answered)
    return {"20,000 deltas, ms": median(times) * 1e3}


def fleet(arena: Arena, _: argparse.Namespace) -> Figures:
    """Ten headless runs, each waiting for the model."""
    arena.run([*arena.launch.run, "Warm up."])
    arena.model.requests.clear()
    release = threading.Event()
    arena.model.script = lambda _: Reply(["done"] if release.wait(240) else [])

    def start(n: int) -> None:
        arena.start([*arena.launch.run, f"Task {n}."])
        wait_for(lambda: len(arena.model.requests) >= n, 60, "request")

    for n in range(1, 11):
        start(n)
    time.sleep(1)
    figures = {"10 headless runs, MB": memory_mb()}
    release.set()
    return figures


def open_chat(arena: Arena) -> Window:
    """A window whose session has had one exchange with the model."""
    window, seen = Window(arena, arena.launch.chat), len(arena.model.requests)
    window.echo("Ω")
    for _try in range(30):
        window.type(" hello")
        time.sleep(0.5)
        window.type("\r")
        time.sleep(1)
        if len(arena.model.requests) > seen:
            return window
    raise TimeoutError(f"the chat sent no request: {bytes(window.output[-400:])!r}")


def chat(arena: Arena, _: argparse.Namespace) -> Figures:
    """The terminal chat: launch until a typed key is drawn, then one and ten idle windows."""
    launches = []
    for _run in range(6):
        window = Window(arena, arena.launch.chat)
        launches.append(window.echo("Ω") - window.opened)
        time.sleep(1)
        arena.kill_all()
    window = open_chat(arena)
    time.sleep(5)
    before = cpu_ms()
    time.sleep(5)
    figures = {
        "launch to first key drawn, ms": median(launches[1:]) * 1e3,
        "idle CPU, ms per s": max(0, cpu_ms() - before) / 5,
        "1 window, MB": memory_mb(),
    }
    keys = []
    for glyph in "αβγδεζηθικλμνξο":
        time.sleep(0.1)
        typed = now()
        keys.append(window.echo(glyph) - typed)
    for _more in range(9):
        open_chat(arena)
    time.sleep(5)
    return figures | {"key to screen, ms": median(keys) * 1e3, "10 windows, MB": memory_mb()}


def crash(arena: Arena, _: argparse.Namespace) -> Figures:
    """SIGKILL everything as the model is asked after 1 to 5 tool rounds, resume, and count the results lost."""
    requests = arena.model.requests

    def lost_after(depth: int) -> int:
        requests.clear()
        reached, killed = threading.Event(), threading.Event()

        def script(request: Request) -> Reply:
            if len(requests) <= depth:
                return Reply(calls=[request.shell(f"echo crash-{depth}-$(({len(requests)}))-ran")])
            reached.set()
            killed.wait(60)
            return Reply(["done"])

        arena.model.script = script
        arena.start([*arena.launch.run, f"Work {depth}."])
        assert reached.wait(60), "the rounds did not run"
        arena.kill_all()
        killed.set()
        arena.run([*arena.launch.resume, "Go on."])
        history = json.dumps(requests[-1].history)
        return sum(f"crash-{depth}-{n}-ran" not in history for n in range(1, depth + 1))

    return {"tool results lost of 15 by SIGKILL": sum(map(lost_after, range(1, 6)))}


SCENARIOS = {scenario.__name__: scenario for scenario in (oneshot, rounds, stream, fleet, chat, crash)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+", metavar="NAME=EXECUTABLE")
    parser.add_argument("--only", default=",".join(SCENARIOS))
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    isolate()
    results: dict[str, Figures] = {}
    failures = 0
    for scenario in options.only.split(","):
        for agent, executable in (pair.split("=", 1) for pair in options.agents):
            with Arena(agent, os.path.abspath(shutil.which(executable) or executable)) as arena:
                try:
                    results.setdefault(agent, {}).update(SCENARIOS[scenario](arena, options))
                except (AssertionError, RuntimeError, TimeoutError, IndexError, OSError) as error:
                    failures += 1
                    print(f"{agent} failed {scenario}: {error!r} {arena.model.refused[:1]}", flush=True)
    print(table(results))
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.chart:
        options.chart.write_text(chart(results))
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main())
