"""A model calls a server that is built on the official `mcp` package, over each transport."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import cinnabar_sdk
from scripted import call, say
from support import facts_until, of_type, rows_seen

FEATURES = str(Path(__file__).parent / "mcp_servers/features.py")


@pytest.fixture(params=["stdio", "http"])
def options(request, project):
    if request.param == "stdio":
        yield serving({"command": sys.executable, "args": [FEATURES, "stdio"]})
        return
    with subprocess.Popen([sys.executable, FEATURES, "http"], stdout=subprocess.PIPE, text=True) as server:
        yield serving({"type": "http", "url": server.stdout.readline().strip()})
        server.kill()


def serving(server):
    return {"mcp": [json.dumps({"mcpServers": {"f": server}})], "allowed_tools": ["mcp__f"]}


def outputs(session):
    return [row["output"] for row in of_type(session.rows, "tool_result")]


async def test_tools_images_resources_progress_and_list_changes(options, model):
    steps = [
        call("mcp__f__echo", text="ab", times=5_000_000),
        call("mcp__f__picture"),
        call("mcp__f__read_resource", uri="note://greeting"),
        call("mcp__f__count", steps=3),
        call("mcp__f__greet"),
        call("mcp__f__grow"),
    ]
    model.script(*steps, say("Done"), call("mcp__f__extra"), say("Done"))
    async with await cinnabar_sdk.connect(**options) as session:
        before = (await facts_until(session, lambda facts: facts["mcp"][0]["type"] == "connected"))["mcp"][0]
        await session.prompt("Use them")
        await facts_until(session, lambda facts: facts["mcp"][0]["toolCount"] > before["toolCount"])
        await session.prompt("And the new one")
        loading = {tool["name"]: tool["loading"] for tool in (await session.mcp_tools("f"))["tools"]}
    long, _, resource, counted, greeted, _, extra = outputs(session)
    assert long.startswith("abab") and "9970000 bytes left out" in long
    assert '"media_type": "image/png"' in model.heard()
    assert "hello from a resource" in resource
    assert (counted, greeted, extra) == ("counted to 3", "decline", "extra ran")
    assert [row["progress"] for row in of_type(session.rows, "tool_update")] == [1, 2, 3]
    assert (loading["echo"], loading["extra"]) == ("listed", "deferred")
    assert model.requests[-1]["tools"] == model.requests[0]["tools"]


async def test_questions_reach_the_host_and_an_interrupt_reaches_the_server(options, model, project):
    asked = []

    def answer(request, _):
        asked.append(request)
        return {"action": "accept", **({"content": {"name": "Sam"}} if request["mode"] == "form" else {})}

    marker = project / "marker"
    model.script(call("mcp__f__greet"), call("mcp__f__visit", url="https://example.com/"))
    model.script(call("mcp__f__hang", marker=str(marker)))
    async with await cinnabar_sdk.connect(on_elicitation=answer, **options) as session:
        await session.send_prompt("Go")
        await rows_seen(session, "tool_update")
        await session.interrupt()
        assert (await rows_seen(session, "outcome"))[0]["status"] == "interrupted"
        await facts_until(session, lambda _: marker.exists())
    assert outputs(session)[:2] == ["hello Sam", "accept"]
    assert "name" in asked[0]["schema"]["properties"] and asked[1]["url"] == "https://example.com/"


async def test_a_server_that_exits_in_a_call_fails_it_and_starts_again(model):
    model.script(call("mcp__f__crash"), call("mcp__f__echo", text="back"), say("Done"))
    async with await cinnabar_sdk.connect(
        **serving({"command": sys.executable, "args": [FEATURES, "stdio"]})
    ) as session:
        await session.prompt("Go")
        assert (await session.mcp_action("f", "reconnect"))["outcome"] == "applied"
        assert (await session.mcp_action("absent", "reconnect"))["outcome"] == "refused"
    crashed, echoed = outputs(session)
    assert "crashing on purpose" in crashed and echoed == "back"
