"""Attaching to the chats of `cinnabar serve`, through a proxy that can be cut."""

import asyncio
import os
import re
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import cinnabar_sdk as sdk
from conftest import BINARY
from scripted import PATIENCE, call, http_error, say
from support import of_type, rows_seen


class Proxy:
    def __init__(self, port):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._port, self._ends, self._is_open = port, [], threading.Event()
        self._is_open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self._is_open.wait()
                far = socket.create_connection(("127.0.0.1", self._port))
                self._ends += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink):
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self._is_open.clear()
        while self._ends:
            with suppress(OSError), self._ends.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self._is_open.set()

    def close(self):
        self.cut()
        self._listener.close()


@pytest.fixture
def server(project, model):
    """The proxy in front of it. Only the server has the model's key."""
    next_step = model.next_step

    def only_turns(request, key):
        """A chat also asks for its title, and for a note as it parks."""
        is_aside = "haiku" in request["model"] or "the note alone" in str(request["messages"][-1])
        return http_error(404) if is_aside else next_step(request, key)

    model.next_step = only_turns
    with subprocess.Popen([BINARY, "serve", "--listen", "127.0.0.1:0"], stdout=subprocess.PIPE, text=True) as serve:
        proxy = Proxy(int(re.findall(r":(\d+)\.$", serve.stdout.readline())[0]))
        proxy.token_file = Path(os.environ["CINNABAR_HOME"], "remote/tokens/default")
        os.environ["CINNABAR_HOME"] = str(project.parent / "client")
        del os.environ["ANTHROPIC_API_KEY"]
        yield proxy
        proxy.close()
        serve.terminate()


async def test_a_cut_link_loses_and_repeats_nothing(server, model):
    model.script(first := say("first").held(), say("second"))
    async with await sdk.attach(server.address, token=server.token_file.read_text()) as session:
        noticed = asyncio.Event()
        session.on("stderr", lambda _: noticed.set())
        answer = asyncio.create_task(session.prompt("one"))
        await first.reached()
        server.cut()
        await asyncio.wait_for(noticed.wait(), PATIENCE)
        queued = asyncio.create_task(session.follow_up("two"))
        first.release()
        server.mend()
        assert (await answer)["answer"] == "first"
        assert (await queued)["accepted"]
        assert [row["answer"] for row in await rows_seen(session, "outcome", 2)] == ["first", "second"]
        assert [row["seq"] for row in session.rows] == list(range(1, len(session.rows) + 1))
        assert "reconnecting to" in session.stderr
    assert len(model.requests) == 2


async def test_work_goes_on_without_the_program_and_the_next_one_gets_its_ask(server, model, project):
    model.script(step := call("Bash", command="touch made").held(), say("made it"))
    async with await sdk.attach(server.address, token_file=server.token_file) as first:
        await first.send_prompt("go")
        await step.reached()
    step.release()
    asks = []

    def allow(ask, _):
        asks.append(ask["tool_name"])
        return sdk.allow_permission()

    joined = sdk.attach(
        server.address, token_file=server.token_file, resume=first.session_id, on_permission_request=allow
    )
    async with await joined as second:
        assert (await rows_seen(second, "outcome"))[0]["answer"] == "made it"
        assert (second.session_id, second.rows[0]["type"]) == (first.session_id, "session")
        assert second.initialized["runner"]["pid"] == first.initialized["runner"]["pid"]
    assert asks == ["Bash"] and (project / "made").exists()


async def test_an_ask_passes_from_a_program_that_does_not_answer_to_the_next(server, model, project):
    model.script(call("Bash", command="touch made"), say("refused, then"))
    asked = asyncio.get_running_loop().create_future()

    async def never(_, context):
        asked.set_result(context)
        await context.cancelled.wait()

    way = {"token_file": server.token_file}
    async with await sdk.attach(server.address, **way, on_permission_request=never) as first:
        answer = asyncio.create_task(first.prompt("go"))
        context = await asyncio.wait_for(asked, PATIENCE)
        deny = {"on_permission_request": lambda *_: sdk.deny_permission("not now")}
        async with await sdk.attach(server.address, **way, **deny, resume=first.session_id):
            assert (await answer)["answer"] == "refused, then"
    assert context.cancelled.is_set() and not (project / "made").exists()


def test_a_blocking_program_attaches_too(server, model):
    model.script(say("hello"))
    with sdk.attach_sync(server.address, token_file=server.token_file, partial=True) as session:
        assert session.prompt("go")["answer"] == "hello"
        assert of_type(session.rows, "text_delta")
    assert session.exit.code == 0


async def test_what_cannot_work_is_refused_by_name(server):
    with pytest.raises(sdk.CinnabarExitError, match="the token is wrong"):
        await sdk.attach(server.address, token="not-the-token-of-this-server")
    with pytest.raises(sdk.CinnabarUsageError, match="needs a token"):
        await sdk.attach(server.address)
    with pytest.raises(sdk.CinnabarExitError, match="no session is named `absent`"):
        await sdk.attach(server.address, token_file=server.token_file, resume="absent")
    with pytest.raises(sdk.CinnabarError, match="tools: a session on another machine"):
        await sdk.attach(server.address, tools=[sdk.define_tool("one", "One", {}, lambda _: 1)])
