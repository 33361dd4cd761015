"""Lines of JSON, the protocol's constants, and the generated schemas that its messages are read against."""

import json
import os
from collections.abc import Iterator
from functools import cache
from typing import Any, Final, Literal

from ._validation import Issue, validate_within
from .errors import CinnabarError, CinnabarWireError

MAX_LINE_BYTES: Final = 32 * 1024 * 1024
ROWS_SCHEMA: Final = 1

RPC_PARSE_ERROR: Final = -32700
RPC_INVALID_REQUEST: Final = -32600
RPC_METHOD_NOT_FOUND: Final = -32601
RPC_INVALID_PARAMS: Final = -32602
RPC_INTERNAL_ERROR: Final = -32603
RPC_NOT_INITIALIZED: Final = -32002
RPC_REFUSED: Final = -32010
RPC_CANCELLED: Final = -32800


@cache
def schemas() -> dict[str, dict[str, Any]]:
    """The tables `methods`, `rows`, `inputs` and `$defs`."""
    with open(os.path.join(os.path.dirname(__file__), "generated.json"), "rb") as file:
        return dict(json.load(file))


def message_issues(method: str, part: Literal["params", "result"], value: Any) -> list[Issue]:
    """What is wrong with one half of a call. A method that is newer than this package passes."""
    issues = validate_within(schemas(), schemas()["methods"].get(method, {}).get(part, True), value)
    if method == "initialize":
        # Recorded fixtures may lack it, and `CinnabarSession.supports` reports when they do.
        return [issue for issue in issues if issue != Issue("file_checkpoints", "required")]
    return issues


def present(**fields: Any) -> dict[str, Any]:
    """The protocol leaves an absent field out, and never sends null for it."""
    return {key: value for key, value in fields.items() if value is not None}


def encode(message: Any) -> bytes:
    line = json.dumps(message, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode(errors="replace")
    if len(line) > MAX_LINE_BYTES:
        raise CinnabarError(f"a message of {len(line)} bytes is over the protocol's limit of {MAX_LINE_BYTES}")
    return line + b"\n"


class Lines:
    """Cuts a stream into lines. It looks at each byte once, however many chunks a line arrives in."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> Iterator[str]:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            self._extend(end)
            line = self._partial.decode(errors="replace")
            self._partial.clear()
            if line and not line.isspace():
                yield line
        self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._partial += piece
        if len(self._partial) > MAX_LINE_BYTES:
            raise CinnabarWireError(self._partial[:200].decode(errors="replace"), "line_too_long")
