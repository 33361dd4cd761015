"""From options to a command line."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from ._options import RunOptions
from ._structured import StructuredSchema
from ._tool_server import INLINE_SERVER, ToolServer
from .errors import CinnabarSpawnError, Door

_VALUES = """model backup_model effort reasoning_mode mode agent agent_defs brief brief_file brief_add brief_add_file
    schema max_turns max_time budget_usd config session_id title resume replay_to restore_files log_file""".split()  # noqa: SIM905
_SWITCHES = "sovereign allow_sovereign only_mcp partial continue_ fork ephemeral lean advise no_commands".split()  # noqa: SIM905
_SWITCHES_WITH_A_VALUE = ("worktree", "debug")
_LISTS = ("allowed_tools", "block_tools", "toolset", "provider_preview", "mcp")
_RENAMED = {"budget_usd": "--budget", "continue_": "--continue"}
# Linux caps one argument at 128 KiB, and a character takes up to four bytes.
_LONGEST_ARGUMENT = 32_000
_BEARER = re.compile(r'("authorization"\s*:\s*"bearer )([\w.~+/=-]+)(?=")', re.IGNORECASE)
# Where installers put programs, for a host that was started with a short PATH.
_USUAL_FOLDERS = ("~/.local/bin", "~/.cargo/bin", "/opt/homebrew/bin", "/usr/local/bin")


def argv_of(options: RunOptions, door: Door = "run") -> list[str]:
    """The command that `options` stand for, before the binary is looked for and inline tools are served."""
    argv = _named_executable(options) or ["cinnabar"]
    if options.project is not None:
        argv += ["--project", os.fspath(options.project)]
    argv.append(door)
    if door == "run":
        argv += ["--format", "rows", *(["--input", "rows"] if takes_rows(options) else [])]
    argv += [*_flags(options), *options.extra_args]
    if door == "run" and isinstance(options.prompt, str) and not takes_rows(options):
        argv += ["--", options.prompt]
    return argv


def takes_rows(options: RunOptions) -> bool:
    """Whether a run reads its prompts from standard input."""
    if options.input == "rows":
        return True
    if isinstance(options.prompt, str):
        return len(options.prompt) > _LONGEST_ARGUMENT and options.stdin is None
    return options.prompt is not None


def _flags(options: RunOptions) -> Iterator[str]:
    for name in (*_VALUES, *_SWITCHES, *_SWITCHES_WITH_A_VALUE, *_LISTS):
        flag, value = _RENAMED.get(name, "--" + name.replace("_", "-")), getattr(options, name)
        if name in _VALUES:
            yield from () if value is None else (flag, _word(value))
        elif name in _LISTS:
            yield from (flag, *value) if value else ()
        elif value:
            yield from (flag, value) if isinstance(value, str) else (flag,)
    if options.config_layers is not None:
        yield from ("--config-layers", ",".join(options.config_layers))
    for folder in options.extensions:
        yield from ("--extension", os.fspath(folder))


def _word(value: Any) -> str:
    if isinstance(value, StructuredSchema):
        value = value.json_schema
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    return str(os.fspath(value) if isinstance(value, os.PathLike) else value)


def with_inline_tools(options: RunOptions, server: ToolServer) -> RunOptions:
    options = replace(options, mcp=[*options.mcp, server.mcp])
    if options.auto_allow_tools:
        names = [f"mcp__{INLINE_SERVER}__{tool.name}" for tool in options.tools]
        options.allowed_tools = _union(options.allowed_tools, names)
        # An agent with no list has every tool already.
        options.agent_defs = options.agent_defs and {
            name: {**agent, "tools": _union(agent["tools"], names)} if "tools" in agent else agent
            for name, agent in options.agent_defs.items()
        }
    return options


def with_private_tokens(options: RunOptions) -> RunOptions:
    """Moves the tokens of inline MCP servers to the environment, since any local user can read a command line."""
    # A command that leads to the binary, as ssh does, need not pass its environment on.
    if len(_named_executable(options)) > 1:
        return options
    tokens: dict[str, str] = {}

    def hide(header: re.Match[str]) -> str:
        tokens[name := f"CINNABAR_SDK_TOKEN_{len(tokens)}"] = header[2]
        return f"{header[1]}${{{name}}}"

    mcp = [_BEARER.sub(hide, servers) for servers in options.mcp]
    env = os.environ if options.env is None else options.env
    return replace(options, mcp=mcp, env={**env, **tokens}) if tokens else options


def _union(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*first, *second]))


def _named_executable(options: RunOptions) -> list[str]:
    named = options.cinnabar or options.mercury or []
    return [os.fspath(word) for word in ([named] if isinstance(named, str | os.PathLike) else named)]


def find_executable(options: RunOptions) -> list[str]:
    """The option, then CINNABAR_BIN, then the copy in this package's wheel, then PATH, then the usual folders."""

    def variable(name: str) -> str | None:
        return (options.env or {}).get(name, os.environ.get(name))

    program, *rest = _named_executable(options) or [variable("CINNABAR_BIN") or _bundled() or "cinnabar"]
    if os.sep in program:
        return [os.path.join(os.path.abspath(options.cwd or ""), program), *rest]
    path = variable("PATH")
    if path and program == "cinnabar":
        path = os.pathsep.join([path, *map(os.path.expanduser, _USUAL_FOLDERS)])
    if found := shutil.which(program, path=path):
        return [os.path.abspath(found), *rest]
    raise CinnabarSpawnError(program, "it is not on PATH; install it, or name it in CINNABAR_BIN or with cinnabar=")


@cache
def _bundled() -> str | None:
    # The installer's record says where scripts went. Importing importlib.metadata to read it would take longer
    # than starting a session does.
    site = os.path.dirname(os.path.dirname(__file__))
    for record in glob.glob("cinnabar_sdk-*.dist-info/RECORD", root_dir=site):
        with open(os.path.join(site, record), encoding="utf-8") as entries:
            for entry in entries:
                path = os.path.join(site, entry.rsplit(",", 2)[0])
                if os.path.basename(path) == "cinnabar" and os.path.isfile(path):
                    return path
    return None
