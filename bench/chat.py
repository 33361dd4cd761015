#!/usr/bin/env python3
"""Time Cinnabar's window on large inputs, on a pseudo-terminal, against a scripted model on loopback.

usage: bench/chat.py BINARY [--only NAME,...]
"""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import threading
import time
import tty
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from scale import Bench, Figures, Handler, Json, clone, main, rewrite

ENTER, LEFT, PAGE_UP = "\x1b[13u", "\x1b[D", "\x1b[5~"
GLYPHS = "αβγδεζηθικλμνξπρστφχψω"
RUNS = 11


class Streaming(Handler):
    """Sends a word each millisecond until its client goes."""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.close_connection = True
        start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        self.wfile.write(f"HTTP/1.1 200 OK\r\n\r\ndata: {json.dumps(start)}\n\n".encode())
        for number in range(1_000_000):
            delta = {"type": "text_delta", "text": f"word{number}" + ("\n\n" if number % 60 == 59 else " ") + "¶"}
            event = {"type": "content_block_delta", "index": 0, "delta": delta}
            try:
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            except OSError:
                return
            time.sleep(0.001)


class Window:
    def __init__(self, bench: Bench, *flags: str) -> None:
        self.master, side = pty.openpty()
        tty.setraw(side)
        fcntl.ioctl(side, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
        self.output, self.changed, self.opened = bytearray(), threading.Condition(), time.perf_counter()
        command = ["setsid", "--ctty", str(bench.binary), *flags]
        self.process = subprocess.Popen(command, cwd=bench.home, env=bench.env, stdin=side, stdout=side, stderr=side)
        os.close(side)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self) -> None:
        try:
            while select.select([self.master], [], []) and (chunk := os.read(self.master, 65536)):
                with self.changed:
                    self.output += chunk
                    self.changed.notify_all()
        except OSError:
            os.close(self.master)

    def until(self, text: str, keys: str = "") -> float:
        """The seconds from `keys` until `text` is drawn, or without keys from the launch."""
        seen, started = (len(self.output), time.perf_counter()) if keys else (0, self.opened)
        with self.changed:
            os.write(self.master, keys.encode())
            assert self.changed.wait_for(lambda: self.output.find(text.encode(), seen) >= 0, 60), self.output[-2000:]
        return time.perf_counter() - started

    def press(self, keys: str) -> None:
        os.write(self.master, keys.encode())
        time.sleep(0.1)


@contextmanager
def open_window(bench: Bench, *flags: str) -> Iterator[Window]:
    opened = Window(bench, *flags)
    try:
        yield opened
    finally:
        opened.process.terminate()
        opened.process.wait()


@contextmanager
def window(bench: Bench, *flags: str) -> Iterator[Window]:
    """Its daemon is stopped afterwards."""
    try:
        with open_window(bench, *flags) as opened:
            yield opened
    finally:
        bench.time(bench.binary, "daemon", "stop")


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"


def compared(name: str, small: float, large: float) -> tuple[str, str]:
    return name, f"{ms(large)} against {ms(small)}; {large / small:.2f}x"


def session(bench: Bench, rows: int) -> str:
    """A stored session with this many prompts and replies, the last of which is Ж."""
    name = str(uuid.uuid4())
    bench.run([], "--session-id", name, "--title", f"rows-{rows}")
    log = bench.home / "sessions" / name / "session.jsonl"
    records = {key: value for line in log.open() for key, value in json.loads(line)["record"].items()}

    def turn(number: int) -> list[Json]:
        words = "Ж" if number == rows // 2 - 1 else f"Reply **{number}** has `code`, and a few more words after it."
        prompt = records["input"] | {"id": str(number), "content": [{"text": f"Prompt {number}"}]}
        return [{"input": prompt}, {"replied": records["replied"] | {"blocks": [{"text": {"text": words}}]}}]

    opening = [line.split(b",", 3)[3] for line in log.read_bytes().splitlines()]
    added = [f'"record":{json.dumps(record)}}}'.encode() for number in range(rows // 2) for record in turn(number)]
    rewrite(log, opening + added)
    return name


def long_chat(bench: Bench) -> Figures:
    """The short chat has two screens, so that it can scroll."""

    def opening(name: str) -> tuple[float, float]:
        with window(bench, "-r", name) as chat:
            return chat.until("Ж"), chat.until("% context left")

    def switching(name: str, other: str) -> float:
        times = []
        with window(bench, "-r", name) as chat:
            chat.until("% context left")
            for _ in range(RUNS):
                chat.until("]2;other", f"/resume {other}{ENTER}")
                chat.until("CONCOURSE", LEFT)
                chat.press(f"/{name}")
                times.append(chat.until("Ж", ENTER))
                chat.press(f"{LEFT}/\x1b[27u\x1b[27u")
        return median(times)

    def streaming(name: str) -> tuple[float, float]:
        with window(bench, "-r", name) as chat:
            chat.until("% context left")
            pages = []
            for _ in range(RUNS * 10):
                pages.append(chat.until("\x1b[", PAGE_UP))
                if name == short:
                    chat.until("\x1b[", "\x1b[6~")
                time.sleep(0.02)
            chat.until("¶", f"go{ENTER}")
            keys = []
            for glyph in GLYPHS * 3:
                time.sleep(0.037)
                keys.append(chat.until(glyph, glyph))
            return median(pages), median(keys)

    short, long, other = session(bench, 40), session(bench, 100_000), str(uuid.uuid4())
    bench.run([], "--session-id", other, "--title", "other")
    small, large = ([opening(name) for _ in range(RUNS)] for name in (short, long))
    yield compared("Launch until a parked chat is drawn", median(t for t, _ in small), median(t for t, _ in large))
    yield compared("Launch until its runner is ready", median(t for _, t in small), median(t for _, t in large))
    yield compared("Switch to it from the board", switching(short, other), switching(long, other))
    bench.model.RequestHandlerClass = Streaming
    bench.env["CINNABAR_COMPACT"] = "0"
    few, many = streaming(short), streaming(long)
    yield compared("Scroll up a page", few[0], many[0])
    yield compared("Key to screen, during a stream of 1,000 deltas a second", few[1], many[1])


def processes(bench: Bench) -> list[Path]:
    def is_ours(process: Path) -> bool:
        try:
            return f"CINNABAR_HOME={bench.home}\0".encode() in (process / "environ").read_bytes()
        except OSError:
            return False

    return [process for process in Path("/proc").glob("[0-9]*") if is_ours(process)]


def idle_sessions(bench: Bench) -> Figures:
    def cpu() -> float:
        tasks = [task for process in processes(bench) for task in process.glob("task/*/schedstat")]
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e6

    with window(bench) as board:
        board.until("CONCOURSE", LEFT)
        for number in range(100):
            board.press(f"\t\x1b[200~Task {number}\x1b[201~{ENTER}")
        board.press("\x1b[27u")
        time.sleep(5)
        assert len(bench.model.exchanges) == 100
        before = cpu()
        time.sleep(10)
        used = cpu() - before
        rollups = [(process / "smaps_rollup").read_text() for process in processes(bench)]
        total = sum(int(re.findall(r"^Pss:\s+(\d+)", rollup, re.M)[0]) for rollup in rollups) / 1024
    yield "100 idle sessions, with the daemon and a window", f"{total / 100:.2f} MB each; {used:.2f} ms of CPU in 10 s"


def big_board(bench: Bench) -> Figures:
    def opening() -> float:
        with window(bench) as board:
            os.write(board.master, LEFT.encode())
            return board.until("PARKED")

    bench.run([])
    first, times = bench.log().parent, []
    for copies in (9, 9_990):
        clone(first, copies)
        bench.time(bench.binary, "sessions")
        times.append(median(opening() for _ in range(RUNS)))
    yield compared("Launch until the board is drawn, with 10,000 sessions against 10", *times)


if __name__ == "__main__":
    main(__doc__, [long_chat, idle_sessions, big_board])
