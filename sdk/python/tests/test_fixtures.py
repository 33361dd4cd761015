"""The behaviour of both packages that needs no binary: fixtures, rows, and children that misbehave."""

import asyncio
import json

import pytest

from support import READY, is_alive, python, rows_seen, rpc

pytestmark = pytest.mark.usefixtures("project")

ENVELOPE = {"seq": 2, "timestamp": "2000-01-01T00:00:00.000Z", "session_id": "fixture-session"}


async def replay(sdk, rows, fixture=None, **options):
    async with await sdk.testing.start_fixture_server({"rows": rows, **(fixture or {})}) as server:
        task = await sdk.run("test", mercury=server.mercury, **options)
        await task.outcome
        return task


async def test_a_fixture_replays_the_rows_of_a_run(sdk):
    rows = [sdk.testing.fixture_session_row(), *sdk.testing.fixture_turn({"status": "failed"})]
    task = await replay(sdk, (await replay(sdk, rows)).rows)
    assert (task.rows, (await task.exit).code) == (rows, 1)


async def test_max_rows_keeps_the_session_row_and_the_latest(sdk):
    task = await replay(sdk, [sdk.testing.fixture_session_row(), *sdk.testing.fixture_turn()], max_rows=2)
    assert [row["type"] for row in task.rows] == ["session", "outcome"]
    task.clear_rows()
    assert task.rows == []


async def test_a_fixture_waits_for_its_input_and_records_it(sdk):
    fixture = {"inputCount": 2, "rows": [sdk.testing.fixture_outcome_row(answer="ok")]}
    async with await sdk.testing.start_fixture_server(fixture) as server:
        task = await sdk.run(input="rows", mercury=server.mercury)
        await task.send_shell("ls")
        await task.send_note("main", "Hello")
        task.close_input()
        assert (await task.outcome)["answer"] == "ok"
    assert [(row["type"], row.get("command")) for row in server.received] == [("shell", "ls"), ("note", None)]


async def test_a_fixture_plays_a_runner(sdk):
    turn, outcome = sdk.testing.fixture_turn({"answer": "ok"}, "mine")
    ask = rpc("elicitation/request", {"server": "forms", "message": "Your name?"}, id=7)
    fixture = {
        "methods": {
            "initialize": [{"result": READY}],
            "queue/add": [{"result": {"accepted": True}, "before": [rpc("row", turn)], "after": [ask]}],
            "turn/interrupt": [{"error": {"code": -32603, "message": "Broken", "data": {"why": 1}}}],
        },
        "answers": {"7": [rpc("row", outcome)]},
    }
    async with (
        await sdk.testing.start_fixture_server(fixture) as server,
        await sdk.connect(mercury=server.mercury) as session,
    ):
        await session.send_prompt("test", id="mine")
        assert await rows_seen(session, "outcome") == [outcome]
        assert server.received[-1] == {"jsonrpc": "2.0", "id": 7, "result": {"action": "decline"}}
        for code, data in [(-32603, {"why": 1}), (-32601, None)]:
            with pytest.raises(sdk.CinnabarError) as raised:
                await session.interrupt()
            assert (raised.value.code, raised.value.data) == (code, data)


async def test_a_wait_for_a_prompt_times_out(sdk):
    fixture = {"methods": {"initialize": [{"result": READY}], "queue/add": [{"result": {"accepted": True}}]}}
    async with (
        await sdk.testing.start_fixture_server(fixture) as server,
        await sdk.connect(mercury=server.mercury) as session,
    ):
        with pytest.raises(sdk.CinnabarError, match=r"prompt: no answer within 0\.05 seconds"):
            await session.prompt("test", timeout=0.05)


@pytest.mark.parametrize("fixture", [{"rows": [{"type": "text"}]}, {"methods": {"initialize": [{"result": {}}]}}])
async def test_a_fixture_is_validated_before_it_listens(sdk, fixture):
    with pytest.raises(ValueError, match="fixture"):
        await sdk.testing.start_fixture_server(fixture)


async def test_a_malformed_row_is_a_wire_error(sdk):
    with pytest.raises(sdk.CinnabarWireError) as raised:
        await replay(sdk, [{"type": "text", **ENVELOPE, "message_id": "m", "block": 0}], {"validate": False})
    assert (raised.value.row_type, [issue.path for issue in raised.value.issues]) == ("text", ["text"])


async def test_a_tool_result_of_ten_megabytes_is_read(sdk):
    result = {"type": "tool_result", **ENVELOPE, "call_id": "c", "status": "ok", "output": "é" * 1_000 + "x" * 10**7}
    assert (await replay(sdk, [result, sdk.testing.fixture_outcome_row()])).rows[0] == result


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "integer"}, True),
        ({"const": 1}, True),
        ({"enum": ["a", "b"]}, "c"),
        ({"type": "number", "minimum": 1}, 0.5),
        ({"type": "number", "maximum": 1}, 2),
        ({"type": "string", "minLength": 2}, "a"),
        ({"type": "string", "maxLength": 2}, "abc"),
    ],
)
def test_a_recorded_outcome_is_held_to_its_schema(sdk, schema, value):
    outcome = sdk.testing.fixture_outcome_row(structured={"items": [value]})
    with pytest.raises(sdk.CinnabarSchemaError) as raised:
        sdk.validate_outcome(outcome, {"type": "object", "properties": {"items": {"type": "array", "items": schema}}})
    assert ([issue.path for issue in raised.value.issues], raised.value.outcome) == (["items[0]"], outcome)


async def test_a_replayed_outcome_is_held_to_the_runs_schema(sdk):
    with pytest.raises(sdk.CinnabarSchemaError) as raised:
        await replay(
            sdk, [sdk.testing.fixture_outcome_row(structured={})], schema={"type": "object", "required": ["a"]}
        )
    assert [(issue.path, issue.message) for issue in raised.value.issues] == [("a", "required")]


def test_schema_problem_names_the_place(sdk):
    assert sdk.schema_problem({"type": ["string", "null"], "minLength": 1}) is None
    assert "schema.properties must" in sdk.schema_problem({"properties": 3})
    assert "schema.properties.a.type must" in sdk.schema_problem({"properties": {"a": {"type": "thing"}}})


def test_rows_are_read_with_room_for_a_newer_binary(sdk):
    session = sdk.testing.fixture_session_row(novel=1)
    assert sdk.parse_row(json.dumps(session)).row == session
    raw = {"type": "novelty", **ENVELOPE, "parent_call_id": "c", "size": 3}
    row = sdk.row_of(raw).row
    assert row == {"type": "unknown_row", "original_type": "novelty", "raw": raw, **ENVELOPE, "parent_call_id": "c"}
    assert (sdk.is_main_thread(row), sdk.is_main_thread(session)) == (False, True)
    assert sdk.row_of({**session, "schema": 2}).reason == "schema_mismatch"
    assert [sdk.parse_row(line).reason for line in ("{", "[]")] == ["not_json", "not_an_object"]
    assert [sdk.input_row_of(row).ok for row in ({"type": "shell", "command": "ls"}, {"type": "shell"})] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"replay_to": "m", "resume": "s"}, [["--replay-to", "m"], ["--resume", "s"]]),
        ({"restore_files": "m", "continue_": True}, [["--restore-files", "m"], ["--continue"]]),
        ({"worktree": "tree", "debug": "warn"}, [["--worktree", "tree"], ["--debug", "warn"]]),
        ({"reasoning_mode": "adaptive", "budget_usd": 1.5}, [["--reasoning-mode", "adaptive"], ["--budget", "1.5"]]),
        ({"brief_file": "a", "config": {"b": 1}}, [["--brief-file", "a"], ["--config", '{"b": 1}']]),
        ({"extensions": ["a", "b"]}, [["--extension", "a", "--extension", "b"]]),
        ({"config_layers": ["user", "local"]}, [["--config-layers", "user,local"]]),
    ],
)
def test_argv_of_previews_the_flags(sdk, options, flags):
    argv = sdk.argv_of(sdk.RunOptions(prompt="Work", project="p", **options))
    assert (argv[1:6], argv[-2:]) == (["--project", "p", "run", "--format", "rows"], ["--", "Work"])
    assert [argv[argv.index(flag[0]) :][: len(flag)] for flag in flags] == flags


async def test_a_missing_executable_is_a_spawn_error(sdk):
    with pytest.raises(sdk.CinnabarSpawnError):
        await sdk.run("Work", mercury="./no/such/program")


async def test_standard_error_is_text_with_plain_line_ends(sdk):
    chunks = []
    task = await sdk.run("Work", mercury=python(r"import os; [os.write(2, bytes([b])) for b in 'é\r\nb\n'.encode()]"))
    task.on("stderr", chunks.append)
    with pytest.raises(sdk.CinnabarExitError) as raised:
        await task.outcome
    assert raised.value.exit.stderr == task.stderr == "".join(chunks) == "é\nb\n"


async def test_an_interrupt_settles_a_child_that_dies_of_it(sdk):
    turn, _ = sdk.testing.fixture_turn()
    usage = {"input_tokens": 5, "cached_input_tokens": 0, "cache_write_input_tokens": 0, "output_tokens": 2}
    step = {"type": "step", **ENVELOPE, "turn": 1, "message_id": "m", "model": "m", "stop": "tool_use", "usage": usage}
    lines = "\n".join(map(json.dumps, [sdk.testing.fixture_session_row(), turn, step]))
    source = f"import signal; signal.signal(2, signal.SIG_DFL); print({lines!r}, flush=True); signal.pause()"
    task = await sdk.run("Work", mercury=python(source))
    await rows_seen(task, "step")
    task.interrupt()
    outcome = await task.outcome
    assert (outcome["status"], outcome["turn_id"]) == ("interrupted", turn["turn_id"])
    assert (await task.exit).signal == "SIGINT"
    if sdk.ours:  # The published package counts none of the steps that it saw.
        assert (outcome["steps"], outcome["usage"]) == (1, usage)
    assert sdk.row_of(outcome).ok


async def test_a_boot_that_never_answers_times_out(sdk):
    with pytest.raises(sdk.CinnabarError, match=r"initialize: no answer within 0\.05 seconds"):
        await sdk.connect(mercury=python("import sys; sys.stdin.read()"), timeout=0.05)


async def test_cancelling_connect_ends_the_child(sdk):
    pids = asyncio.Queue()
    silent = python("import os, sys; os.write(2, b'%d' % os.getpid()); sys.stdin.read()")
    connecting = asyncio.create_task(sdk.connect(mercury=silent, on_stderr=pids.put_nowait))
    pid = int(await pids.get())
    connecting.cancel()
    await asyncio.wait([connecting])
    assert not is_alive(pid)


async def test_a_request_times_out(sdk):
    ready = json.dumps({"jsonrpc": "2.0", "id": 1, "result": READY})
    deaf = python(f"import sys; input(); print({ready!r}, flush=True); sys.stdin.read()")
    async with await sdk.connect(mercury=deaf) as session:
        with pytest.raises(sdk.CinnabarError, match=r"session/facts: no answer within 0\.05 seconds"):
            await session.request("session/facts", {}, timeout=0.05)
