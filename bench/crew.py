#!/usr/bin/env python3
"""Time a crewmate's launch, and weigh a crew of 64, against a scripted model on loopback.

usage: bench/crew.py BINARY
"""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from scale import Bench, Call, Model, bash, ms

CREW = 64
LAUNCH: Call = ("Agent", {"description": "a task", "prompt": "work"})


class Scripted(Model):
    """Answers the request of each number with the calls that `script` gives, or else with `done`."""

    request_queue_size = 4 * CREW

    def __init__(self, bench: Bench, script: Callable[[int], list[Call]]) -> None:
        super().__init__()
        self.script, self.numbers = script, iter(range(sys.maxsize))
        bench.model, bench.env["ANTHROPIC_BASE_URL"] = self, f"http://127.0.0.1:{self.server_address[1]}"

    def reply(self) -> bytes:
        number = next(self.numbers)
        blocks: list[object] = [
            {"type": "tool_use", "id": f"toolu_{number}_{place}", "name": name, "input": arguments}
            for place, (name, arguments) in enumerate(self.script(number))
        ]
        events = [
            {"type": "content_block_start", "index": place, "content_block": block}
            for place, block in enumerate(blocks or [{"type": "text", "text": "done"}])
        ]
        return "".join(f"data: {json.dumps(event)}\n\n" for event in [*events, {"type": "message_stop"}]).encode()


def launches(bench: Bench) -> None:
    """Fifty times over: a command, a launch, and the crewmate's answer."""
    Scripted(bench, lambda number: [[bash("echo; :")], [LAUNCH], []][number % 3] if number < 150 else [])
    gaps = bench.run([]).gaps()
    for place, name in enumerate(["a tool round", "a launch, to the crewmate's request", "its answer, to the lead's"]):
        print(f"{name}: {ms(median(gaps[place::3]))}")


def megabytes(pid: int) -> float:
    """The data of the process and all below it. Pages of code are left out, which all processes share."""
    own = int(re.findall(r"^Pss_Anon:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0]) / 1024
    children = [child for tasks in Path(f"/proc/{pid}/task").glob("*/children") for child in tasks.read_text().split()]
    return own + sum(megabytes(int(child)) for child in children)


def crowds(bench: Bench, steps: list[list[Call]], waves: int = 5) -> None:
    """In each wave the whole crew takes `steps`, and is weighed while all wait for their last reply."""
    gathered, wave = threading.Barrier(CREW, lambda: weigh("at work")), 1 + CREW * (len(steps) + 1)
    in_step = threading.Barrier(CREW)
    weights: dict[str, list[float]] = {"at work": [], "between": []}

    def weigh(when: str) -> None:
        # Long enough for idle threads to end, and for their memory to be handed back.
        time.sleep(3.5)
        weights[when].append(megabytes(run.pid))

    def script(number: int) -> list[Call]:
        if number % wave == 0:
            weigh("between")
            return [LAUNCH] * CREW if number < wave * waves else []
        step = (number % wave - 1) // CREW
        (gathered if step == len(steps) else in_step).wait()
        return [*steps, []][step]

    Scripted(bench, script)
    command = [str(bench.binary), "run", "--sovereign", "go"]
    with subprocess.Popen(
        command, cwd=bench.home, env=bench.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as run:
        assert run.communicate()[0] == b"done\n"
    before, *after = weights["between"]
    each = (weights["at work"][0] - before) / CREW
    print(f"{CREW} crewmates that have each run {len(steps)} commands: {each:.2f} MB each")
    print(f"  {before:.1f} MB before, and after each of {waves} such crews: {', '.join(f'{it:.1f}' for it in after)}")


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(Path(sys.argv[1]).absolute(), Path(home), None)
        launches(bench)
        crowds(bench, [])
        crowds(bench, [[bash("seq 1000; :")]] * 3)


if __name__ == "__main__":
    main()
