"""Python functions as tools: through the binary, and at the server itself."""

import asyncio
import http.client
import json
import os
import socket
import subprocess
from typing import Annotated, NotRequired, Required, TypedDict
from urllib.parse import urlsplit

import pytest

import cinnabar_sdk
from scripted import PATIENCE, call, say
from support import of_type, python

ADD = "mcp__sdk-tools__add"


def adder(sdk, execute=lambda input: str(input["a"] + input["b"])):
    return sdk.define_tool("add", "Add two numbers", {"a": int, "b": int}, execute)


async def exchange(server, message=None, method="POST", **headers):
    def send():
        connection = http.client.HTTPConnection(urlsplit(server.config["url"]).netloc, timeout=PATIENCE)
        body = message and json.dumps({"jsonrpc": "2.0", **message})
        connection.request(
            method, "/", body, {"Content-Type": "application/json", **server.config["headers"], **headers}
        )
        with connection.getresponse() as response:
            return response.status, response.read()

    return await asyncio.to_thread(send)


def test_a_run_calls_an_inline_tool_without_an_ask(sdk, model):
    model.script(call(ADD, a=40, b=2), say("Done"))
    result = sdk.run_sync("Add", tools=[adder(sdk)])
    assert [(row["status"], row["output"]) for row in of_type(result.rows, "tool_result")] == [("ok", "42")]


async def test_a_session_merges_inline_tools_with_a_server_of_its_own(sdk, model):
    async def negate(input):
        return str(-input["n"])

    model.script(call(ADD, a=1, b=2), call("mcp__mine__negate", n=7), say("Done"))
    server = await sdk.serve_tools([sdk.define_tool("negate", "Negate", {"n": int}, negate)], "mine")
    async with await sdk.connect(tools=[adder(sdk)], mcp=[server.mcp], allowed_tools=["mcp__mine__negate"]) as session:
        await session.prompt("Work")
        assert [tool["registered_as"] for tool in (await session.mcp_tools("sdk-tools"))["tools"]] == [ADD]
        assert (await session.mcp_action("mine", "reconnect"))["outcome"] == "applied"
    await server.close()
    assert [row["output"] for row in of_type(session.rows, "tool_result")] == ["3", "-7"]


async def test_no_token_is_on_the_command_line_or_reaches_a_command(model):
    model.script(call("Bash", command="env"), call("mcp__mine__add", a=1, b=2), say("Done"))
    async with (
        await cinnabar_sdk.serve_tools([adder(cinnabar_sdk)], "mine") as server,
        await cinnabar_sdk.connect(tools=[adder(cinnabar_sdk)], mcp=[server.mcp], sovereign=True) as session,
    ):
        await session.prompt("Work")
        command_line = subprocess.check_output(["ps", "-ww", "-o", "args=", "-p", str(session.child.pid)], text=True)
    assert command_line.count("Bearer ") == command_line.count("Bearer ${") == 2
    variables, total = (row["output"] for row in of_type(session.rows, "tool_result"))
    assert ("PATH=" in variables, "TOKEN" in variables, total) == (True, False, "3")


def test_without_auto_allow_an_inline_tool_asks(sdk, model):
    model.script(call(ADD, a=1, b=2), say("I may not"))
    calls = []
    result = sdk.run_sync("Add", tools=[adder(sdk, calls.append)], auto_allow_tools=False)
    assert (result.outcome["status"], calls) == ("blocked", [])


def test_an_explicit_denial_beats_auto_allow(sdk, model):
    model.script(call(ADD, a=1, b=2), say("I may not"))
    calls = []
    result = sdk.run_sync("Add", tools=[adder(sdk, calls.append)], block_tools=[ADD])
    assert of_type(result.rows, "tool_result")[0]["status"] != "ok"
    assert calls == []


def test_an_exception_in_a_tool_is_an_error_result(sdk, model):
    model.script(call(ADD, a=1, b=0), say("It failed"))
    [result] = of_type(sdk.run_sync("Add", tools=[adder(sdk, lambda _: 1 / 0)]).rows, "tool_result")
    assert result["status"] == "error" and "division by zero" in result["output"]


def test_a_tool_result_of_ten_megabytes_does_not_break_the_run(sdk, model):
    model.script(call(ADD, a=1, b=2), say("That was long"))
    result = sdk.run_sync("Add", tools=[adder(sdk, lambda _: "123456789\n" * 1_000_000)])
    assert (of_type(result.rows, "tool_result")[0]["status"], result.outcome["answer"]) == ("ok", "That was long")


async def test_an_interrupt_cancels_a_running_tool(sdk, model):
    model.script(call(ADD, a=1, b=2))
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def slow(_, context):
        started.set()
        await context.cancelled.wait()
        cancelled.set()
        return "Stopped"

    async with await sdk.connect(tools=[adder(sdk, slow)]) as session:
        turn = asyncio.create_task(session.prompt("Add"))
        await asyncio.wait_for(started.wait(), PATIENCE)
        await session.interrupt()
        assert (await turn)["status"] == "interrupted"
        await asyncio.wait_for(cancelled.wait(), PATIENCE)


async def test_tools_are_granted_without_changing_the_options_and_close_with_the_child(sdk, project):
    agents = {
        "listed": {"description": "d", "prompt": "p", "tools": ["Read"]},
        "free": {"description": "d", "prompt": "p"},
    }
    options = sdk.RunOptions(tools=[adder(sdk)], allowed_tools=["Read"], agent_defs=agents, env=dict(os.environ))
    task = await sdk.run("Add", options=options, mercury=python("import json, sys; json.dump(sys.argv, sys.stderr)"))
    argv = json.loads((await task.exit).stderr)
    assert argv[argv.index("--allowed-tools") + 1 :][:2] == ["Read", ADD]
    sent = json.loads(argv[argv.index("--agent-defs") + 1])
    assert (sent["listed"]["tools"], "tools" in sent["free"]) == (["Read", ADD], False)
    assert (options.allowed_tools, agents["listed"]["tools"]) == (["Read"], ["Read"])
    url = urlsplit(json.loads(argv[argv.index("--mcp") + 1])["mcpServers"]["sdk-tools"]["url"])
    with pytest.raises(sdk.CinnabarExitError):
        await task.outcome
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((url.hostname, url.port))


async def test_the_server_answers_only_its_own_client(sdk):
    server = await sdk.serve_tools([adder(sdk)])
    request = {"id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1, "b": 2}}}
    status, body = await exchange(server, request)
    assert (status, json.loads(body)["result"]["content"]) == (200, [{"type": "text", "text": "3"}])
    assert (await exchange(server, request, Authorization="Bearer wrong"))[0] in (401, 403)
    assert (await exchange(server, request, Origin="http://127.0.0.1"))[0] in (401, 403)
    assert (await exchange(server, method="GET"))[0] == 405
    request["params"]["arguments"] = {"a": "one"}
    reply = json.loads((await exchange(server, request))[1])
    # Ours gives the model a result that it can correct itself from.
    assert reply["result"]["isError"] if sdk.ours else reply["error"]
    await server.close()


def test_a_tools_input_is_a_schema_a_mapping_or_a_typed_dict(sdk):
    class Search(TypedDict):
        query: Annotated[str, "What to find"]
        limit: NotRequired[int]

    class Loose(TypedDict, total=False):
        tags: Required[list[str]]
        exact: bool

    def schema(input):
        return sdk.define_tool("search", "Search", input, print).input_schema

    assert schema(Search)["properties"] == {
        "query": {"type": "string", "description": "What to find"},
        "limit": {"type": "integer"},
    }
    assert (schema(Search)["required"], schema(Loose)["required"]) == (["query"], ["tags"])
    assert schema(Loose)["properties"]["tags"] == {"type": "array", "items": {"type": "string"}}
    assert schema({"query": str, "limit": int})["required"] == ["query", "limit"]
    assert schema(schema(Search)) == schema(Search)


def test_an_agent_definition_is_checked(sdk):
    definition = {"description": "Reviews", "prompt": "Review the change", "tools": ["Read"]}
    assert sdk.define_agent(definition) == definition
    with pytest.raises(ValueError, match="description"):
        sdk.define_agent({**definition, "description": ""})
