"""Reading rows, and the questions that programs ask of them."""

import json
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeGuard, TypeVar, cast

from ._validation import Issue, validate_within
from ._wire import ROWS_SCHEMA, schemas
from .errors import CinnabarError, CinnabarWireError
from .generated import InputRow, InputRowType, OutcomeRow, Row, RowType, SessionRow, StepRow, TurnRow, TypedOutcome

T = TypeVar("T")

_ENVELOPE = ("seq", "timestamp", "session_id", "turn", "parent_call_id")
_PASSING_FAILURES = ("model", "rate_limit", "server", "idle_timeout", "cut")


class UnknownRow(TypedDict):
    """A row of a type that is newer than this package."""

    type: Literal["unknown_row"]
    original_type: str
    raw: dict[str, Any]
    seq: NotRequired[int]
    timestamp: NotRequired[str]
    session_id: NotRequired[str]
    turn: NotRequired[int]
    parent_call_id: NotRequired[str]


StreamRow: TypeAlias = Row | UnknownRow


@dataclass
class RowRead(Generic[T]):
    """A `row`, or the `reason` why there is none.

    The reasons are not_json, not_an_object, no_type, unknown_type, schema_mismatch (see `schema`) and invalid (see
    `issues`).
    """

    ok: bool
    row: T | None = None
    reason: str | None = None
    type: str | None = None
    issues: list[Issue] = field(default_factory=list)
    schema: Any = None


def parse_row(line: str) -> RowRead[StreamRow]:
    try:
        value = json.loads(line)
    except ValueError:
        return RowRead(False, reason="not_json")
    return row_of(value)


def row_of(value: Any) -> RowRead[StreamRow]:
    """Reads a row that Cinnabar wrote. Fields that this package does not know are kept."""
    read = _read("rows", value)
    if read.reason == "unknown_type":
        envelope = {key: value[key] for key in _ENVELOPE if key in value}
        return RowRead(
            True, cast(UnknownRow, {"type": "unknown_row", "original_type": read.type, "raw": value} | envelope)
        )
    if read.type in ("session", "outcome") and value.get("schema", ROWS_SCHEMA) != ROWS_SCHEMA:
        return RowRead(False, reason="schema_mismatch", type=read.type, schema=value["schema"])
    return read


def input_row_of(value: Any) -> RowRead[InputRow]:
    """Reads a row that a program would send."""
    return _read("inputs", value)


def _read(table: str, value: Any) -> RowRead[Any]:
    if not isinstance(value, dict):
        return RowRead(False, reason="not_an_object")
    if not isinstance(kind := value.get("type"), str):
        return RowRead(False, reason="no_type")
    if (schema := schemas()[table].get(kind)) is None:
        return RowRead(False, reason="unknown_type", type=kind)
    if issues := validate_within(schemas(), schema, value):
        return RowRead(False, reason="invalid", type=kind, issues=issues)
    return RowRead(True, value, type=kind)


def demand_row(read: RowRead[StreamRow], line: str) -> StreamRow:
    if read.row is None:
        raise CinnabarWireError(line, str(read.reason), read.type, read.issues)
    return read.row


def is_row_type(type: str) -> TypeGuard[RowType]:
    return type in schemas()["rows"]


def is_input_row_type(type: str) -> TypeGuard[InputRowType]:
    return type in schemas()["inputs"]


def is_main_thread(row: StreamRow) -> bool:
    """False for the rows of a crewmate."""
    return "parent_call_id" not in row


def is_outcome(row: StreamRow | None) -> TypeGuard[OutcomeRow]:
    return row is not None and row["type"] == "outcome"


def is_session_row(row: StreamRow | None) -> TypeGuard[SessionRow]:
    return row is not None and row["type"] == "session"


def main_thread_step(row: StreamRow | None) -> TypeGuard[StepRow]:
    return row is not None and row["type"] == "step" and is_main_thread(row)


def turn_opened(row: StreamRow | None) -> TypeGuard[TurnRow]:
    return row is not None and row["type"] == "turn" and row["state"] == "started"


def turn_waiting(row: StreamRow | None) -> TypeGuard[TurnRow]:
    return row is not None and row["type"] == "turn" and str(row["state"]) == "waiting"


def outcome_failed(row: OutcomeRow) -> bool:
    return row["status"] != "completed"


def outcome_error_text(row: OutcomeRow) -> str | None:
    return row["error"]["message"] if "error" in row else None


def is_retryable_outcome(row: OutcomeRow) -> bool:
    """Whether the turn failed for a reason that may pass, such as an overloaded provider."""
    return row["status"] == "failed" and "error" in row and row["error"]["class"] in _PASSING_FAILURES


def assert_completed(row: TypedOutcome[T]) -> TypedOutcome[T]:
    if outcome_failed(row):
        cause = outcome_error_text(row)
        raise CinnabarError(f"the turn ended {row['status']}" + (f": {cause}" if cause else ""))
    return row
