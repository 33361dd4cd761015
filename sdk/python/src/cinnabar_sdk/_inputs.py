"""Builders for what a program sends: prompts, answers to asks, and agent definitions."""

import base64
import os
from collections.abc import AsyncIterable, Sequence
from typing import Any, NotRequired, TypeAlias, TypedDict, Unpack, cast

from ._structured import Schema, resolve_schema
from ._wire import present
from .generated import (
    EFFORT_LEVELS,
    PERMISSION_MODES,
    AllowPermissionAnswer,
    DenyPermissionAnswer,
    Effort,
    InputBlock,
    InputRow,
    Mode,
    NoteRow,
    Origin,
    PermissionUpdate,
    Priority,
    PromptRow,
    ShellRow,
)

PromptContent: TypeAlias = str | Sequence[InputBlock]
PromptInput: TypeAlias = PromptContent | AsyncIterable[str | InputRow]


class ShellKwargs(TypedDict, total=False):
    id: str | None
    priority: Priority | None
    sent_at: str | None
    origin: Origin | None


class PromptKwargs(ShellKwargs, total=False):
    schema: Schema[Any] | None


class AgentDefinition(TypedDict):
    """A role, for `agent_defs`."""

    description: str
    prompt: str
    model: NotRequired[str]
    effort: NotRequired[Effort | int]
    tools: NotRequired[list[str]]
    disallowedTools: NotRequired[list[str]]
    permissionMode: NotRequired[Mode]
    instructionProfile: NotRequired[str]
    mcpServers: NotRequired[list[Any]]
    hooks: NotRequired[Any]
    maxTurns: NotRequired[int]
    skills: NotRequired[list[str]]
    initialPrompt: NotRequired[str]
    standingRule: NotRequired[str]
    memory: NotRequired[str]
    background: NotRequired[bool]
    isolation: NotRequired[str]


def text_block(text: str) -> InputBlock:
    return {"type": "text", "text": text}


def image_block(data: bytes | os.PathLike[str] | str, media_type: str) -> InputBlock:
    """An image from its bytes, its path, or base64 text."""
    if isinstance(data, os.PathLike):
        with open(data, "rb") as file:
            data = file.read()
    text = data if isinstance(data, str) else base64.b64encode(data).decode()
    return {"type": "image", "media_type": media_type, "data": text}


def prompt_row(content: PromptContent, **fields: Unpack[PromptKwargs]) -> PromptRow:
    content = content if isinstance(content, str) else list(content)
    return cast(PromptRow, present(type="prompt", content=content, **fields))


def shell_row(command: str, **fields: Unpack[ShellKwargs]) -> ShellRow:
    return cast(ShellRow, present(type="shell", command=command, **fields))


def note_row(to: str, content: str, id: str | None) -> NoteRow:
    return cast(NoteRow, present(type="note", to=to, content=content, id=id))


def with_plain_schema(row: InputRow, cwd: str | os.PathLike[str] | None) -> InputRow:
    """The row as it is sent, with its schema read and checked."""
    if row["type"] == "prompt" and (schema := resolve_schema(row.get("schema"), cwd)):
        return {**row, "schema": schema.json_schema}
    return row


def allow_permission(
    *, input: dict[str, Any] | None = None, rules: list[PermissionUpdate] | None = None
) -> AllowPermissionAnswer:
    """Lets the call run, with `input` in place of the model's, and applies `rules`, such as the ask's suggestions."""
    return cast(AllowPermissionAnswer, present(outcome="allow", input=input, rules=rules))


def deny_permission(message: str | None = None, *, stop: bool | None = None) -> DenyPermissionAnswer:
    """Refuses the call and tells the model `message`. `stop` ends the turn too."""
    return cast(DenyPermissionAnswer, present(outcome="deny", message=message, stop=stop))


def define_agent(definition: AgentDefinition) -> AgentDefinition:
    """Returns the definition, or raises ValueError with what is wrong with it."""
    fields: dict[str, Any] = dict(definition)
    if unknown := sorted(fields.keys() - AgentDefinition.__annotations__.keys()):
        raise ValueError(f"an agent has no key called {', '.join(unknown)}")
    for key in ("description", "prompt"):
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise ValueError(f"an agent needs a {key}")
    for key in ("tools", "disallowedTools", "skills"):
        if not isinstance(names := fields.get(key, []), list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"an agent's {key} must be a list of names")
    if not isinstance(turns := fields.get("maxTurns", 1), int) or turns < 1:
        raise ValueError("an agent's maxTurns must be a positive integer")
    if not isinstance(effort := fields.get("effort", 0), int) and effort not in EFFORT_LEVELS:
        raise ValueError(f"an agent's effort must be an integer or one of {', '.join(EFFORT_LEVELS)}")
    if fields.get("permissionMode", "default") not in PERMISSION_MODES:
        raise ValueError(f"an agent's permissionMode must be one of {', '.join(PERMISSION_MODES)}")
    return definition
