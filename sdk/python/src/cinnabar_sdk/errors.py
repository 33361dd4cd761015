"""What the SDK raises. A turn that ran and did not complete is not an error: read its outcome's `status`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from ._validation import Issue
from .generated import OutcomeRow

Door: TypeAlias = Literal["run", "runner"]


@dataclass(frozen=True)
class RunExit:
    """How the process ended: with a `code`, or by a `signal` such as "SIGKILL"."""

    code: int | None
    signal: str | None
    stderr: str


class CinnabarError(Exception):
    """The base of every error here. `code` and `data` are those of a JSON-RPC error."""

    def __init__(self, message: str, exit: RunExit | None = None, *, code: int | None = None, data: Any = None) -> None:
        super().__init__(message)
        self.exit = exit
        self.code = code
        self.data = data


class CinnabarRefusal(CinnabarError):
    """Cinnabar declined to start a turn (`outcome`) or to carry out a request (`data["kind"]`)."""

    def __init__(
        self, outcome: OutcomeRow | None, exit: RunExit | None = None, *, rpc: Mapping[str, Any] | None = None
    ) -> None:
        cause: Mapping[str, Any] = rpc or (outcome and outcome.get("error")) or {}
        super().__init__(cause.get("message", "refused"), exit, code=cause.get("code"), data=cause.get("data"))
        self.outcome = outcome
        self.error_class: str = cause.get("class", "option")


class CinnabarUsageError(CinnabarError):
    """The binary rejected its command line."""

    exit: RunExit

    def __init__(self, exit: RunExit, door: Door = "run") -> None:
        super().__init__(exit.stderr.strip() or f"cinnabar {door} rejected its command line", exit)
        self.door = door


class CinnabarExitError(CinnabarError):
    """The process ended while something was still expected of it."""

    exit: RunExit

    def __init__(self, exit: RunExit, door: Door = "run") -> None:
        how = f"was ended by {exit.signal}" if exit.signal else f"exited with code {exit.code}"
        when = "before its outcome" if door == "run" else "and the session is closed"
        last_words = exit.stderr.strip()[-2000:]
        super().__init__(f"cinnabar {door} {how} {when}" + (last_words and f": {last_words}"), exit)
        self.door = door


class CinnabarSpawnError(CinnabarError):
    """The binary could not be found or started."""

    def __init__(self, command: str, cause: Exception | str) -> None:
        super().__init__(f"could not start {command}: {cause}")
        self.command = command


class CinnabarWireError(CinnabarError):
    """The process wrote a line that breaks the protocol."""

    def __init__(
        self,
        line: str,
        reason: str,
        row_type: str | None = None,
        issues: list[Issue] | None = None,
        exit: RunExit | None = None,
    ) -> None:
        detail = "; ".join([reason, *map(str, issues or [])])
        super().__init__(f"cinnabar wrote a line that breaks the protocol ({detail}): {line[:200]}", exit)
        self.line = line
        self.reason = reason
        self.row_type = row_type
        self.issues = issues or []


class CinnabarSchemaError(CinnabarError):
    """A schema is not a JSON Schema (`outcome` is None), or the structured answer of `outcome` misses it."""

    def __init__(
        self,
        issues: list[Issue],
        outcome: OutcomeRow | None,
        message: str | None = None,
        *,
        code: int | None = None,
        data: Any = None,
    ) -> None:
        message = message or f"the structured answer misses its schema: {'; '.join(map(str, issues))}"
        super().__init__(message, code=code, data=data)
        self.issues = issues
        self.outcome = outcome
