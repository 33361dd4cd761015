#!/usr/bin/env python3
"""Time a tool round on the file store and on a local PostgreSQL, which this starts with its default settings.

Both write to the same disk, and both sync each commit. The exit code is 1 if a round takes over twice the file store's.

usage: bench/postgres.py BINARY [--rounds N] [--runs N]
"""

import argparse
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from scale import Bench, Call, bash, ms

NOBODY = 65534
ROUNDS: dict[str, Call] = {"Bash": bash("seq 300"), "Glob": ("Glob", {"pattern": "*.none"})}


@contextmanager
def cluster() -> Iterator[str]:
    """Gives the URL of a server of its own. PostgreSQL does not run as root."""
    initdb = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve()
    user, password = NOBODY if os.getuid() == 0 else None, secrets.token_hex(8)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def call(program: str, *arguments: str) -> None:
            command = [str(initdb.with_name(program)), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, env={}, stdout=subprocess.DEVNULL, check=True)

        Path(folder, "password").write_text(password)
        if user:
            os.chown(folder, user, user)
        call("initdb", "-U", "bench", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile", "password")
        call("pg_ctl", "start", "-l", "log", "-o", f"-p {port} -h 127.0.0.1 -k {folder}")
        try:
            yield f"postgres://bench:{password}@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5)
    arguments, worst = parser.parse_args(), 0.0
    with tempfile.TemporaryDirectory() as folder, cluster() as url:
        bench, project = Bench(arguments.binary.absolute(), Path(folder), None), Path(folder, "project")
        project.mkdir()
        stores = ["files", url]

        def line(name: str, files: float, database: float) -> float:
            print(f"{name:24}{ms(files):>12}{ms(database):>12}{database / files:>9.2f}x")
            return database / files

        print(f"{'':24}{'files':>12}{'PostgreSQL':>12}{'ratio':>10}")
        for name, call in ROUNDS.items():
            calls = [call] * arguments.rounds
            runs = [[bench.run(calls, "--store", one, folder=project) for one in stores] for _ in range(arguments.runs)]
            usual = [median(gap for run in runs for gap in run[place].gaps()) for place in (0, 1)]
            worst = max(worst, line(f"A {name} round", *usual))
        line("Start to first request", *(median(run[place].first_request() for run in runs) for place in (0, 1)))
    sys.exit(worst > 2)


if __name__ == "__main__":
    main()
