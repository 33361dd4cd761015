"""The stand-in for the binary that a fixture server names. It joins its standard streams to that server.

It is run as a script and imports nothing from the package, so it starts quickly under any environment.
"""

import json
import os
import signal
import socket
import sys
import threading
from contextlib import suppress


def forward_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, 1 << 16):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def main() -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    port, token, *arguments = sys.argv[1:]
    with socket.create_connection(("127.0.0.1", int(port))) as connection:
        connection.sendall(json.dumps([token, arguments]).encode() + b"\n")
        threading.Thread(target=forward_input, args=(connection,), daemon=True).start()
        for line in connection.makefile("rb"):
            # Each line is marked as output, or as the exit code.
            if line.startswith(b"="):
                return int(line[1:])
            sys.stdout.buffer.write(line[1:])
            sys.stdout.buffer.flush()
    return 1


if __name__ == "__main__":
    sys.exit(main())
