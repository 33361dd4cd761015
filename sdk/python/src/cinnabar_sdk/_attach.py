"""Attaches to a chat on another machine. The local binary keeps the link, and mends it when it is cut."""

import os
from typing import Any, Unpack, cast

from ._command import find_executable
from ._connect import HostKwargs, connect, launch_options
from ._options import StrPath
from ._session import CinnabarSession
from .errors import CinnabarError


class AttachKwargs(HostKwargs, total=False):
    """How the server is reached. All but `token` are the flags of `cinnabar connect`."""

    token: str | None
    """Otherwise it is read from `token_file`, or from CINNABAR_TOKEN."""
    token_file: StrPath | None
    fingerprint: str | None
    ca: StrPath | None
    ssh: str | None
    remote_binary: str | None


_FLAGS = ("token_file", "fingerprint", "ca", "ssh", "remote_binary")
_NEED_A_LOCAL_RUNNER = ("on_elicitation", "on_read_text_file", "on_write_text_file", "handlers")


async def attach(address: str, **kwargs: Unpack[AttachKwargs]) -> CinnabarSession[Any]:
    """Joins the chat that `resume` or `continue_` names on a server, running or not, or else starts one there.

    `address` is HOST:PORT of `cinnabar serve`, or ssh://HOST. Closing the session leaves its work to go on.
    """
    given = cast(dict[str, Any], dict(kwargs))
    token, flags = given.pop("token", None), {name: given.pop(name, None) for name in _FLAGS}
    host = cast(HostKwargs, given)
    options = launch_options(host, None)
    if unusable := [name for name in _NEED_A_LOCAL_RUNNER if given.get(name)] + ["tools"] * bool(options.tools):
        raise CinnabarError(f"{', '.join(unusable)}: a session on another machine cannot use this option")
    words = [f"--{name.replace('_', '-')}={os.fspath(value)}" for name, value in flags.items() if value is not None]
    host["cinnabar"] = [*find_executable(options), "connect", address, *words]
    if token is not None:
        host["env"] = {**(os.environ if options.env is None else options.env), "CINNABAR_TOKEN": token}
    session: CinnabarSession[Any] = await connect(**host)
    # A request that waits out a cut is still carried out, so no timer may say that it has failed.
    session._has_timers = False
    return session
