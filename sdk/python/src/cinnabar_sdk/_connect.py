"""Starts a runner, and tells it what this host can do."""

import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias, TypeVar, Unpack, cast

from . import generated as wire
from ._inputs import deny_permission
from ._options import ConnectKwargs, RunOptions, settle_options
from ._rpc import HostHandler, RequestContext
from ._session import CinnabarSession
from ._structured import Schema, StructuredSchema, T
from ._version import __version__
from .errors import CinnabarError

P = TypeVar("P")
R = TypeVar("R")
_Handler: TypeAlias = Callable[[P, RequestContext], R | Awaitable[R]]
PermissionHandler: TypeAlias = _Handler[wire.PermissionRequest, wire.PermissionAnswer]
ElicitationHandler: TypeAlias = _Handler[wire.ElicitationRequest, wire.ElicitationAnswer]
ReadTextFileHandler: TypeAlias = _Handler[wire.ReadTextFile, wire.TextFile]
WriteTextFileHandler: TypeAlias = _Handler[wire.WriteTextFile, dict[str, Any] | None]

_WARM = "CINNABAR_CONCOURSE_WORKER"
_IDENTITY = ("session_id", "resume", "continue_", "fork")
_CALLBACKS = {
    "on_permission_request": "permission/request",
    "on_elicitation": "elicitation/request",
    "on_read_text_file": "fs/read_text_file",
    "on_write_text_file": "fs/write_text_file",
}
_CAPABILITIES = {
    "holds_asks": {"permission/request"},
    "elicitation": {"elicitation/request"},
    "fs_read_text_file": {"fs/read_text_file"},
    "fs_write_text_file": {"fs/write_text_file"},
    "terminal": {f"terminal/{verb}" for verb in ("create", "output", "wait_for_exit", "kill", "release")},
}
_WHEN_ABSENT: dict[str, HostHandler] = {
    "permission/request": lambda *_: deny_permission("This host answers no asks."),
    "elicitation/request": lambda *_: {"action": "decline"},
}


class HostKwargs(ConnectKwargs, total=False):
    """What a host adds to the options of a launch. A handler may be async."""

    options: RunOptions | None
    """The options that the other keyword arguments override."""
    timeout: float | None
    """Seconds to wait for the runner's first answer."""
    checkpoints: bool
    on_permission_request: PermissionHandler | None
    on_elicitation: ElicitationHandler | None
    on_read_text_file: ReadTextFileHandler | None
    on_write_text_file: WriteTextFileHandler | None
    handlers: Mapping[str, HostHandler] | None
    """Handlers by the name of their method, such as "terminal/create"."""
    capabilities: Mapping[str, bool] | None
    """Overrides what the handlers imply."""
    host: wire.HostInfo | None


_HOST_ONLY = HostKwargs.__optional_keys__ - ConnectKwargs.__optional_keys__


def launch_options(kwargs: HostKwargs, schema: Schema[Any] | None) -> RunOptions:
    launch = {name: value for name, value in kwargs.items() if name not in _HOST_ONLY}
    return settle_options(kwargs.get("options"), launch, schema=schema)


async def connect(
    *, warm: bool = False, schema: Schema[T] | None = None, **kwargs: Unpack[HostKwargs]
) -> CinnabarSession[T]:
    """Starts a runner and returns when it is ready. `schema` shapes every turn that has none of its own."""
    options = launch_options(kwargs, schema)
    if given := [name for name in ("prompt", "cancel", "input", "stdin") if getattr(options, name) is not None]:
        raise CinnabarError(f"{', '.join(given)}: only run() takes this option")
    if warm:
        if given := [name for name in _IDENTITY if getattr(options, name)]:
            raise CinnabarError(f"a warm runner gets its identity from claim(), so it takes no {', '.join(given)}")
        options.env = {**(os.environ if options.env is None else options.env), _WARM: "1"}
    handlers = dict(kwargs.get("handlers") or {})
    handlers |= {method: cast(HostHandler, kwargs.get(name)) for name, method in _CALLBACKS.items() if kwargs.get(name)}
    session: CinnabarSession[T] = CinnabarSession(options, _WHEN_ABSENT | handlers)
    await session._start()
    try:
        greeting = _greeting(options, handlers, kwargs)
        session.initialized = await session.request("initialize", greeting, timeout=kwargs.get("timeout"))
    except BaseException:
        await session._abort()
        raise
    return session


async def prewarm(*, schema: Schema[T] | None = None, **kwargs: Unpack[HostKwargs]) -> CinnabarSession[T]:
    """Starts a runner that has no session until `claim` gives it one."""
    return await connect(warm=True, schema=schema, **kwargs)


def _greeting(options: RunOptions, handlers: Mapping[str, HostHandler], host: HostKwargs) -> wire.InitializeParams:
    implied = {name: methods <= handlers.keys() for name, methods in _CAPABILITIES.items()}
    capabilities = {**implied, "partial_rows": options.partial, **(host.get("capabilities") or {})}
    greeting: wire.InitializeParams = {
        "protocol": wire.RUNNER_PROTOCOL,
        "host": host.get("host") or {"name": "cinnabar-sdk", "version": __version__},
        "capabilities": cast(wire.Capabilities, capabilities),
    }
    if host.get("checkpoints", True):
        greeting["file_checkpoints"] = True
    if isinstance(options.schema, StructuredSchema):
        greeting["schema"] = options.schema.json_schema
    return greeting
