"""Inline tools: Python functions that the model can call."""

import asyncio
import inspect
import json
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, Required, TypeAlias, TypedDict

from ._validation import schema_problem, validate

_SIMPLE = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


@dataclass(frozen=True)
class ToolContext:
    cancelled: asyncio.Event
    """Set when the result is no longer wanted."""


class ToolResult(TypedDict):
    """A result in MCP's own form, for images and errors."""

    content: list[dict[str, Any]]
    isError: NotRequired[bool]


ToolExecute: TypeAlias = Callable[[Any], object] | Callable[[Any, ToolContext], object]


@dataclass(frozen=True)
class ToolDefinition:
    name: str
    description: str
    input_schema: dict[str, Any]
    execute: ToolExecute


def define_tool(
    name: str, description: str, input_schema: Mapping[str, Any] | type, execute: ToolExecute
) -> ToolDefinition:
    """A tool for `tools=`.

    `input_schema` is a JSON Schema, a mapping such as `{"query": str}`, or a TypedDict. `execute` may be async. It
    takes the input and, if it likes, a ToolContext, and returns text, a ToolResult or any JSON value.
    """
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError(f"a tool's name is made of letters, digits, '_', '.' and '-', unlike {name!r}")
    if not isinstance(input_schema, Mapping):
        schema = _schema_of(input_schema)
    elif input_schema and all(isinstance(v, str | bool | int | list | dict) for v in input_schema.values()):
        schema = {"type": "object", **input_schema}
    else:
        schema = _object_of(input_schema, set(input_schema))
    if problem := schema_problem(schema, "input_schema"):
        raise ValueError(problem)
    if schema.get("type") != "object":
        raise ValueError("a tool's input is an object")
    return ToolDefinition(name, description, schema, execute)


def _object_of(fields: Mapping[str, Any], required_unless_marked: set[str]) -> dict[str, Any]:
    def required(name: str, hint: Any) -> bool:
        # Under postponed annotations a TypedDict's own lists miss these markers.
        origin = typing.get_origin(hint)
        if origin is Annotated:
            return required(name, typing.get_args(hint)[0])
        return origin is Required or (origin is not NotRequired and name in required_unless_marked)

    return {
        "type": "object",
        "properties": {name: _schema_of(hint) for name, hint in fields.items()},
        "required": [name for name, hint in fields.items() if required(name, hint)],
        "additionalProperties": False,
    }


def _schema_of(hint: Any) -> dict[str, Any]:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if isinstance(hint, dict):
        return hint
    if hint is Any:
        return {}
    if origin in _SIMPLE:
        return {"type": _SIMPLE[origin]}
    if origin in (Required, NotRequired):
        return _schema_of(arguments[0])
    if origin is Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _schema_of(arguments[0]) | ({"description": notes[-1]} if notes else {})
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema_of(choice) for choice in arguments]}
    if origin in (list, Sequence):
        return {"type": "array"} | ({"items": _schema_of(arguments[0])} if arguments else {})
    if origin in (dict, Mapping):
        return {"type": "object"} | ({"additionalProperties": _schema_of(arguments[1])} if arguments else {})
    if hasattr(hint, "__required_keys__"):
        return _object_of(typing.get_type_hints(hint, include_extras=True), hint.__required_keys__)
    raise TypeError(f"{hint!r} has no JSON Schema here; pass the tool's input_schema as a JSON Schema")


def _takes_context(execute: ToolExecute) -> bool:
    try:
        inspect.signature(execute).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def _text(text: str, *, failed: bool = False) -> ToolResult:
    return {"content": [{"type": "text", "text": text}], "isError": failed}


async def call_tool(tool: ToolDefinition, arguments: Any, context: ToolContext) -> ToolResult:
    """Bad input and exceptions become error results, which the model can act on."""
    if issues := validate(tool.input_schema, arguments):
        return _text(f"Invalid input: {'; '.join(map(str, issues))}", failed=True)
    execute: Callable[..., Any] = tool.execute
    try:
        result = execute(arguments, context) if _takes_context(execute) else execute(arguments)
        if inspect.isawaitable(result):
            result = await result
        text = result if isinstance(result, str) else json.dumps(result, allow_nan=False)
    except Exception as error:
        return _text(f"{type(error).__name__}: {error}", failed=True)
    if isinstance(result, dict) and isinstance(result.get("content"), list):
        return typing.cast(ToolResult, result)
    return _text(text)
