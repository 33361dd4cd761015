"""Output schemas, and the structured answers that are held to them."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from ._validation import Issue, schema_problem, validate
from ._wire import RPC_INVALID_PARAMS
from .errors import CinnabarError, CinnabarSchemaError
from .generated import OutcomeRow, TypedOutcome

# The default lets a program write a bare `CinnabarSession`, and leave `schema` out. Python 3.11 has no defaults.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
    U = TypeVar("U", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")
    U = TypeVar("U")


@dataclass(frozen=True)
class StructuredSchema(Generic[T]):
    json_schema: dict[str, Any]
    decode: Callable[[Any], T]


Schema: TypeAlias = StructuredSchema[T] | dict[str, Any] | str | os.PathLike[str]


def structured_schema(json_schema: dict[str, Any], decode: Callable[[Any], T]) -> StructuredSchema[T]:
    """A schema whose answers pass through `decode`, which gives the outcome's `structured` its type."""
    return StructuredSchema(json_schema, decode)


def bad_schema(problem: str) -> CinnabarSchemaError:
    return CinnabarSchemaError([Issue("schema", problem)], None, problem)


def resolve_schema(schema: Schema[Any] | None, cwd: str | os.PathLike[str] | None) -> StructuredSchema[Any] | None:
    """Reads a schema in any of its forms, and refuses one that is not a JSON Schema."""
    if schema is None:
        return None
    if not isinstance(schema, StructuredSchema):
        document = _load(schema, cwd) if isinstance(schema, str | os.PathLike) else schema
        schema = StructuredSchema(document, lambda value: value)
    if problem := schema_problem(schema.json_schema):
        raise bad_schema(problem)
    return schema


def _load(source: str | os.PathLike[str], cwd: str | os.PathLike[str] | None) -> Any:
    try:
        if isinstance(source, str) and source.lstrip().startswith(("{", "[")):
            return json.loads(source)
        with open(os.path.join(cwd or "", source), "rb") as file:
            return json.load(file)
    except OSError as error:
        raise CinnabarError(f"could not read schema file {source}: {error.strerror}") from error
    except ValueError as error:
        raise bad_schema(f"not a JSON Schema: {error}") from error


def validate_outcome(
    outcome: OutcomeRow, schema: Schema[T] | None = None, cwd: str | os.PathLike[str] | None = None
) -> TypedOutcome[T]:
    """Holds a completed outcome to `schema`, and returns a copy whose `structured` is decoded."""
    resolved = resolve_schema(schema, cwd)
    if resolved is None or outcome["status"] != "completed":
        return outcome
    if "structured" not in outcome:
        raise CinnabarSchemaError([Issue("", "the outcome has no structured answer")], outcome)
    if issues := validate(resolved.json_schema, outcome["structured"]):
        raise CinnabarSchemaError(issues, outcome)
    try:
        return {**outcome, "structured": resolved.decode(outcome["structured"])}
    except Exception as error:
        raise CinnabarSchemaError([Issue("", f"the decoder raised {error!r}")], outcome) from error


def schema_refusal(error: Mapping[str, Any]) -> CinnabarSchemaError | None:
    """The exception for a JSON-RPC error, if it says that a schema is not a JSON Schema."""
    data = error.get("data")
    if error.get("code") != RPC_INVALID_PARAMS or not isinstance(data, dict):
        return None
    issues = [
        Issue(".".join(map(str, issue["path"])), issue["message"])
        for issue in data.get("issues", ())
        if issue.get("path", [])[:1] == ["schema"]
    ]
    return CinnabarSchemaError(issues, None, issues[0].message, code=error["code"], data=data) if issues else None
