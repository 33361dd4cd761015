#!/usr/bin/env python3
"""Time a window that is connected over TLS through a proxy that adds 100 ms to each round trip, against a local one.

usage: bench/remote.py BINARY [--only NAME,...]
"""

import hashlib
import queue
import re
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median

from chat import ENTER, GLYPHS, LEFT, Streaming, Window, ms, open_window
from scale import Bench, Figures, main

ROUND_TRIP = 0.1
RUNS = 5


def delay(source: socket.socket, sink: socket.socket, handshake: float) -> None:
    """Each chunk arrives half a round trip after it was sent, and none is sent before TCP's `handshake` has ended."""
    chunks: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with suppress(OSError):
            while (item := chunks.get())[1]:
                time.sleep(max(0, item[0] - time.perf_counter()))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)

    threading.Thread(target=deliver, daemon=True).start()
    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(OSError):
        while chunk := source.recv(65536):
            chunks.put((max(time.perf_counter(), handshake) + ROUND_TRIP / 2, chunk))
    chunks.put((0, b""))


def proxy(listener: socket.socket, port: int) -> None:
    with suppress(OSError):
        while near := listener.accept()[0]:
            far, handshake = socket.create_connection(("127.0.0.1", port)), time.perf_counter() + ROUND_TRIP
            for ends in ((near, far), (far, near)):
                threading.Thread(target=delay, args=(*ends, handshake), daemon=True).start()


@contextmanager
def server(bench: Bench) -> Iterator[list[str]]:
    """Yields the words that connect to it from afar."""
    command = [str(bench.binary), "serve", "--listen", "127.0.0.1:0", "--drain-time", "0"]
    pipe, null = subprocess.PIPE, subprocess.DEVNULL
    with (
        subprocess.Popen(command, cwd=bench.home, env=bench.env, stdout=pipe, stderr=null, text=True) as serve,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        assert serve.stdout
        port = int(re.findall(r":(\d+)\.$", serve.stdout.readline())[0])
        threading.Thread(target=proxy, args=(listener, port), daemon=True).start()
        pem = (bench.home / "remote/identity.pem").read_text().split("-----BEGIN PRIVATE")[0]
        fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()
        address, token = f"127.0.0.1:{listener.getsockname()[1]}", str(bench.home / "remote/tokens/default")
        try:
            yield ["connect", address, "--fingerprint", fingerprint, "--token-file", token]
        finally:
            serve.terminate()


def typing(bench: Bench) -> Figures:
    def keys(chat: Window) -> float:
        times = []
        for glyph in GLYPHS * 2:
            time.sleep(0.037)
            times.append(chat.until(glyph, glyph))
        chat.press("\x15")
        return median(times)

    def measure(*flags: str) -> list[float]:
        with open_window(bench, *flags, "--chat") as chat:
            chat.until("% context left")
            idle = keys(chat)
            chat.until("¶", f"go{ENTER}")
            busy = keys(chat)
            chat.press("\x1b[27u")
            time.sleep(3 * ROUND_TRIP)
            return [idle, busy]

    bench.model.RequestHandlerClass = Streaming
    with server(bench) as afar:
        cases = ["Key to screen", "Key to screen, during a stream of 1,000 deltas a second"]
        for case, far, near in zip(cases, measure(*afar), measure(), strict=True):
            yield case, f"{ms(far)} against {ms(near)} locally"


def opening(bench: Bench) -> Figures:
    def measure(*flags: str) -> list[float]:
        with open_window(bench, *flags, "--chat") as chat:
            times = [chat.until("? keys"), chat.until("% context left"), chat.until("done", f"go{ENTER}")]
        with open_window(bench, *flags) as home:
            home.until("CINNABAR")
            time.sleep(3 * ROUND_TRIP)
            return [*times, home.until("% context left", ENTER), home.until("done", LEFT)]

    def medians(*flags: str) -> list[float]:
        return [median(times) for times in zip(*(measure(*flags) for _ in range(RUNS)), strict=True)]

    cases = [
        "Launch until the first frame",
        "Launch until a new chat's runner is ready",
        "Enter until the reply",
        "Home screen until a new chat's runner is ready",
        "Chat until the board has its rows",
    ]
    with server(bench) as afar:
        for case, far, near in zip(cases, medians(*afar), medians(), strict=True):
            yield case, f"{ms(far)} against {ms(near)} locally; round trips: {(far - near) / ROUND_TRIP:.1f}"


if __name__ == "__main__":
    main(__doc__, [typing, opening])
