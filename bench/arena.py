"""A scratch home, project and scripted model for one agent, cut off from every network but loopback."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pty
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
import tty
from collections.abc import Callable
from pathlib import Path

from agents import AGENTS, NEWEST
from model import Model

TERMINAL_ANSWERS = {
    b"\x1b[6n": b"\x1b[1;1R",
    b"\x1b]10;?": b"\x1b]10;rgb:ffff/ffff/ffff\x1b\\",
    b"\x1b]11;?": b"\x1b]11;rgb:0000/0000/0000\x1b\\",
    b"\x1b[5n": b"\x1b[0n",
    b"\x1b[c": b"\x1b[?62;22c",
}


def isolate() -> None:
    """Re-execute as process 1 of new network and PID namespaces, so all processes seen are the agent's."""
    if os.getpid() != 1:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp(
            "unshare",
            [
                "unshare",
                *user,
                "--net",
                "--pid",
                "--fork",
                "--kill-child",
                "--mount-proc",
                sys.executable,
                "-B",
                *sys.argv,
            ],
        )
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def agent_pids() -> list[int]:
    assert os.getpid() == 1, "call isolate() first"
    return [int(p) for p in os.listdir("/proc") if p.isdigit() and p != "1"]


def _sum_over(pattern: str, number: Callable[[str], float]) -> float:
    total = 0.0
    for pid in agent_pids():
        for path in Path(f"/proc/{pid}").glob(pattern):
            with contextlib.suppress(OSError, IndexError):
                total += number(path.read_text())
    return total


def memory_mb() -> float:
    """Proportional set size of every agent process, daemons included."""
    return _sum_over("smaps_rollup", lambda text: int(re.findall(r"^Pss:\s+(\d+)", text, re.M)[0])) / 1024


def cpu_ms() -> float:
    return _sum_over("task/*/schedstat", lambda text: int(text.split()[0])) / 1e6


def wait_for(condition: Callable[[], object], seconds: float, what: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"no {what} within {seconds:.0f} s")
        time.sleep(0.002)


class Window:
    """The agent's chat on a pseudo-terminal that answers the usual capability queries."""

    def __init__(self, arena: Arena, arguments: list[str]) -> None:
        self.master, slave = pty.openpty()
        tty.setraw(slave)
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 120, 0, 0))
        self.output = bytearray()
        self.opened = time.perf_counter()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", arena.executable, *arguments],
            cwd=arena.project,
            env=arena.env,
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self.changed = threading.Condition()
        threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self) -> None:
        with contextlib.suppress(OSError):
            while select.select([self.master], [], []) and (chunk := os.read(self.master, 65536)):
                for _, answer in sorted((chunk.find(q), a) for q, a in TERMINAL_ANSWERS.items() if q in chunk):
                    os.write(self.master, answer)
                with self.changed:
                    self.output += chunk
                    self.changed.notify_all()

    def type(self, text: str) -> None:
        os.write(self.master, text.encode())

    def echo(self, glyph: str, seconds: float = 60) -> float:
        """Type `glyph` until the chat draws it, and return the time at which it did."""
        seen, deadline = len(self.output), time.monotonic() + seconds
        with self.changed:
            while time.monotonic() < deadline:
                self.type(glyph)
                if self.changed.wait_for(lambda: glyph.encode() in self.output[seen:], 0.05):
                    return time.perf_counter()
        raise TimeoutError(f"the chat never drew what was typed: {bytes(self.output[-400:])!r}")


class Arena:
    def __init__(self, agent: str, executable: str) -> None:
        self.executable = executable
        self.root = Path(tempfile.mkdtemp(prefix="race-"))
        self.home, self.project = self.root / "home", self.root / "project"
        for folder in (self.home, self.project, self.root / "run"):
            folder.mkdir(mode=0o700)
        self.model = Model()
        self.launch = AGENTS[agent](self.home, self.project, self.model.url)
        self.env = {
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.root / "run"),
            "PATH": os.environ["PATH"],
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            **self.launch.env,
        }
        (self.project / "notes.txt").write_text(
            "".join(f"line {n:02} of the notes that the agent reads\n" for n in range(25))
        )
        self.shell("git init -q && git add . && git -c user.name=race -c user.email=race@example.com commit -qm start")

    def shell(self, command: str) -> str:
        return subprocess.run(
            ["bash", "-c", command], cwd=self.project, env=self.env, check=True, capture_output=True, text=True
        ).stdout

    def start(self, arguments: list[str]) -> subprocess.Popen[str]:
        """Output goes to files: a daemon that the agent leaves behind would hold a pipe open."""
        if NEWEST in arguments:
            newest = max(self.home.glob(self.launch.sessions), key=os.path.getmtime).stem
            arguments = [newest if word == NEWEST else word for word in arguments]
        with open(self.root / "stdout", "w") as stdout, open(self.root / "stderr", "w") as stderr:
            return subprocess.Popen(
                [self.executable, *arguments],
                cwd=self.project,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                text=True,
            )

    def run(self, arguments: list[str], seconds: float = 300) -> str:
        """Run the agent to its end and return its standard output; any failure is an error."""
        process = self.start(arguments)
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.start()
        code = process.wait()
        watchdog.cancel()
        if code:
            raise RuntimeError(f"exit {code}: {(self.root / 'stderr').read_text()[-300:]}")
        return (self.root / "stdout").read_text()

    def kill_all(self) -> None:
        """SIGKILL every process that the agent started."""
        while pids := agent_pids():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            for pid in pids:
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def __enter__(self) -> Arena:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill_all()
        self.model.shutdown()
        shutil.rmtree(self.root)
