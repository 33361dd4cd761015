"""The options of a launch: as a value, and as the keyword arguments that a type checker sees."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, TypedDict

from ._inputs import PromptInput
from ._structured import Schema, resolve_schema
from ._tools import ToolDefinition
from .generated import Effort, Mode

StrPath: TypeAlias = str | os.PathLike[str]
Executable: TypeAlias = StrPath | Sequence[StrPath]
ReasoningMode: TypeAlias = Literal["enabled", "adaptive", "disabled"]


@dataclass(kw_only=True)
class RunOptions:
    """Most fields are the flag of the same name. These are not:

    cinnabar: The binary, or a command that leads to it, such as `["ssh", "host", "cinnabar"]`.
    mercury: Another name for `cinnabar`.
    env: The child's whole environment, in place of this process's.
    tools: Inline tools, which are allowed without an ask unless `auto_allow_tools` is off.
    max_rows: How many rows to keep: the session row and the latest. The default is all of them.
    on_stderr: Called with each chunk of standard error.
    cancel: Interrupts the run when it is set.
    stdin: Text that is piped in, and so added to a text prompt.
    """

    prompt: PromptInput | None = None
    schema: Schema[Any] | None = None
    cinnabar: Executable | None = None
    mercury: Executable | None = None
    cwd: StrPath | None = None
    env: Mapping[str, str] | None = None
    project: StrPath | None = None
    model: str | None = None
    backup_model: str | None = None
    effort: Effort | None = None
    reasoning_mode: ReasoningMode | None = None
    provider_preview: Sequence[str] = ()
    mode: Mode | None = None
    sovereign: bool = False
    allow_sovereign: bool = False
    allowed_tools: Sequence[str] = ()
    block_tools: Sequence[str] = ()
    toolset: Sequence[str] = ()
    tools: Sequence[ToolDefinition] = ()
    auto_allow_tools: bool = True
    mcp: Sequence[str] = ()
    only_mcp: bool = False
    agent: str | None = None
    agent_defs: Mapping[str, Any] | None = None
    brief: str | None = None
    brief_file: StrPath | None = None
    brief_add: str | None = None
    brief_add_file: StrPath | None = None
    lean: bool = False
    advise: bool = False
    no_commands: bool = False
    max_turns: int | None = None
    max_time: str | None = None
    budget_usd: float | None = None
    config: StrPath | dict[str, Any] | None = None
    config_layers: Sequence[str] | None = None
    extensions: Sequence[StrPath] = ()
    session_id: str | None = None
    title: str | None = None
    resume: str | None = None
    continue_: bool = False
    fork: bool = False
    ephemeral: bool = False
    replay_to: str | None = None
    restore_files: str | None = None
    worktree: bool | str = False
    partial: bool = False
    max_rows: int | None = None
    on_stderr: Callable[[str], object] | None = None
    debug: bool | str = False
    log_file: StrPath | None = None
    extra_args: Sequence[str] = ()
    cancel: asyncio.Event | None = None
    input: Literal["rows"] | None = None
    stdin: str | None = None

    def __post_init__(self) -> None:
        # A string is a sequence of strings too, and would be passed letter by letter.
        for name in _LISTS:
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} takes a list, not a string")
        if self.max_rows is not None and self.max_rows < 0:
            raise ValueError("max_rows cannot be negative")


_LISTS = (
    "provider_preview",
    "allowed_tools",
    "block_tools",
    "toolset",
    "mcp",
    "config_layers",
    "extensions",
    "extra_args",
)


class ConnectKwargs(TypedDict, total=False):
    """The fields of RunOptions that both doors take."""

    cinnabar: Executable | None
    mercury: Executable | None
    cwd: StrPath | None
    env: Mapping[str, str] | None
    project: StrPath | None
    model: str | None
    backup_model: str | None
    effort: Effort | None
    reasoning_mode: ReasoningMode | None
    provider_preview: Sequence[str]
    mode: Mode | None
    sovereign: bool
    allow_sovereign: bool
    allowed_tools: Sequence[str]
    block_tools: Sequence[str]
    toolset: Sequence[str]
    tools: Sequence[ToolDefinition]
    auto_allow_tools: bool
    mcp: Sequence[str]
    only_mcp: bool
    agent: str | None
    agent_defs: Mapping[str, Any] | None
    brief: str | None
    brief_file: StrPath | None
    brief_add: str | None
    brief_add_file: StrPath | None
    lean: bool
    advise: bool
    no_commands: bool
    max_turns: int | None
    max_time: str | None
    budget_usd: float | None
    config: StrPath | dict[str, Any] | None
    config_layers: Sequence[str] | None
    extensions: Sequence[StrPath]
    session_id: str | None
    title: str | None
    resume: str | None
    continue_: bool
    fork: bool
    ephemeral: bool
    replay_to: str | None
    restore_files: str | None
    worktree: bool | str
    partial: bool
    max_rows: int | None
    on_stderr: Callable[[str], object] | None
    debug: bool | str
    log_file: StrPath | None
    extra_args: Sequence[str]


class RunKwargs(ConnectKwargs, total=False):
    cancel: asyncio.Event | None
    input: Literal["rows"] | None
    stdin: str | None


def settle_options(base: RunOptions | None, overrides: Mapping[str, Any], **given: Any) -> RunOptions:
    """A copy of `base` with keyword arguments laid over it and its schema read. A `given` None overrides nothing."""
    options = replace(base or RunOptions(), **overrides, **{k: v for k, v in given.items() if v is not None})
    options.schema = resolve_schema(options.schema, options.cwd)
    return options
