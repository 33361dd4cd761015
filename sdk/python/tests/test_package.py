"""What only our package promises."""

import asyncio
import dataclasses
import inspect
import json
import os
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import mercury_cli_sdk
import pytest

import cinnabar_sdk as sdk
from cinnabar_sdk import _child, testing
from scripted import PATIENCE, call, say
from support import READY, is_alive, python, rpc

SDK = Path(__file__).parents[1]


def test_the_generated_files_match_the_protocols_schema():
    check = subprocess.run([sys.executable, SDK / "../../scripts/generate_sdk.py", "--check"], capture_output=True)
    assert check.returncode == 0, check.stderr


def test_the_version_is_the_distributions():
    assert sdk.__version__ == tomllib.loads((SDK / "pyproject.toml").read_text())["project"]["version"]


def test_the_keyword_arguments_are_the_options():
    fields = {field.name: field.type for field in dataclasses.fields(sdk.RunOptions)}
    assert sdk.RunKwargs.__annotations__ == {name: fields[name] for name in fields.keys() - {"prompt", "schema"}}
    assert fields.keys() >= {field.name for field in dataclasses.fields(mercury_cli_sdk.RunOptions)}


def test_every_published_function_and_method_is_here():
    def methods(cls):
        return {name for name in dir(cls) if not name.startswith("_")}

    functions = {name for name, _ in inspect.getmembers(mercury_cli_sdk, inspect.isfunction)}
    # These two serve version floors, which Cinnabar does not have.
    assert functions - set(sdk.__all__) == {"compare_versions", "parse_version"}
    assert methods(mercury_cli_sdk.MercuryRun) <= methods(sdk.CinnabarRun)
    assert methods(mercury_cli_sdk.MercurySession) <= methods(sdk.CinnabarSession) <= methods(sdk.SyncSession)
    assert methods(mercury_cli_sdk.SyncSession) <= methods(sdk.SyncSession)


def test_a_string_is_not_taken_for_a_list():
    with pytest.raises(TypeError, match="allowed_tools takes a list"):
        sdk.RunOptions(allowed_tools="Read")


def test_the_binary_is_found_by_argument_then_variable_then_path(project):
    for name in ("argument", "variable", "path"):
        (script := project / name / "cinnabar").parent.mkdir()
        script.write_text(f"#!/bin/sh\nprintf {name} >&2; exit 2")
        script.chmod(0o755)

    def found(**options):
        with pytest.raises(sdk.CinnabarUsageError) as raised:
            sdk.run_sync("Work", **options)
        return str(raised.value)

    os.environ.update(CINNABAR_BIN=str(project / "variable/cinnabar"), PATH=str(project / "path"))
    assert found(cinnabar="./cinnabar", cwd=project / "argument") == "argument"
    assert found() == "variable"
    del os.environ["CINNABAR_BIN"]
    assert found() == "path"
    with pytest.raises(sdk.CinnabarSpawnError, match="CINNABAR_BIN"):
        sdk.run_sync("Work", env={"PATH": str(project)})
    (installed := Path.home() / ".cargo").mkdir()
    (project / "path").rename(installed / "bin")
    assert found() == "path"


def test_a_prompt_too_long_for_a_command_line_still_runs(model):
    model.script(say("Long"))
    assert sdk.run_sync(prompt := "word " * 40_000).outcome["answer"] == "Long"
    assert prompt.strip() in model.heard()


async def test_an_error_in_an_iterable_prompt_ends_the_run(project):
    async def prompts():
        yield "First"
        raise LookupError("no more")

    task = await sdk.run(prompts(), cinnabar=python("import sys; sys.stdin.read()"))
    with pytest.raises(LookupError):
        await task.outcome


async def test_a_line_may_reach_the_limit_and_not_pass_it(project):
    def printing(size):
        return python(f"""print('{{"type":"big","a":"'.ljust({size} - 2, 'x') + '"}}')""")

    task = await sdk.run("Work", cinnabar=printing(sdk.MAX_LINE_BYTES))
    await task.exit
    assert [row["original_type"] for row in task.rows] == ["big"]
    task = await sdk.run("Work", cinnabar=printing(sdk.MAX_LINE_BYTES + 1))
    with pytest.raises(sdk.CinnabarWireError, match="line_too_long"):
        await task.outcome


@pytest.mark.parametrize(("ignored", "signal"), [("SIGHUP", "SIGTERM"), ("SIGTERM", "SIGKILL")])
async def test_close_escalates(project, monkeypatch, ignored, signal):
    monkeypatch.setattr(_child, "_PATIENCE", 0.2)
    source = (
        f"""import signal as s; s.signal(s.{ignored}, s.SIG_IGN); print('{{"type":"up"}}', flush=True); s.pause()"""
    )
    async with await sdk.run("Work", cinnabar=python(source)) as task:
        await anext(aiter(task))
    assert (await task.exit).signal == signal


def test_a_loop_that_ends_takes_its_children_with_it(model):
    async def forget():
        return (await sdk.connect()).child.pid

    assert not is_alive(asyncio.run(forget()))


def test_a_host_that_exits_terminates_its_children(project, gate):
    # The child ignores its input, and holds the gate's pipe open for as long as it lives.
    ready = json.dumps({"jsonrpc": "2.0", "id": 1, "result": READY})
    child = python(f"import signal; pipe = open('gate', 'w'); input(); print({ready!r}, flush=True); signal.pause()")
    host = [sys.executable, "-c", f"import cinnabar_sdk; cinnabar_sdk.connect_sync(cinnabar={child!r})"]
    with subprocess.Popen(host, env={"PYTHONPATH": str(SDK / "src")}) as process:
        assert subprocess.run(gate.command.split(), timeout=PATIENCE).returncode == 0
    assert process.returncode == 0


def test_a_callback_cannot_call_its_own_blocking_session(model):
    model.script(call("Write", file_path="a", content="a"), say("Done"))
    threads = threading.enumerate()

    def reenter(*_):
        with pytest.raises(sdk.CinnabarError, match="callback") as raised:
            session.facts()
        return sdk.deny_permission(str(raised.value))

    with sdk.connect_sync(on_permission_request=reenter) as session:
        session.prompt("Write")
    assert "cannot call its own" in model.heard()
    assert "cinnabar" not in {thread.name for thread in threading.enumerate() if thread not in threads}


async def test_a_fixture_answers_a_prompt_and_a_listener_cannot_break_it(project):
    rows = [rpc("row", row) for row in testing.fixture_turn({"answer": "ok"})]
    methods = {"initialize": [{"result": READY}], "queue/add": [{"result": {"accepted": True}, "after": rows}]}
    reported = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: reported.append(context["exception"]))
    async with (
        await testing.start_fixture_server({"methods": methods}) as fixture,
        await sdk.connect(cinnabar=fixture.cinnabar) as session,
    ):
        session.on("turn", lambda _: 1 / 0)
        assert (await session.prompt("test"))["answer"] == "ok"
    assert [type(error) for error in reported] == [ZeroDivisionError]


async def test_a_loop_under_way_misses_no_row_however_few_are_kept(project):
    async with await testing.start_fixture_server({"rows": testing.fixture_turn() * 50}) as fixture:
        task = await sdk.run("test", cinnabar=fixture.cinnabar, max_rows=0)
        assert (len([row async for row in task]), task.rows) == (100, [])


def test_validation_follows_references_and_unions():
    node = {"anyOf": [{"type": "null"}, {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}]}
    schema = {"$defs": {"node": node}, "allOf": [{"$ref": "#/$defs/node"}, {"$ref": "#"}]}
    assert sdk.validate(schema, {"next": {"next": None}}) == []
    assert sdk.validate(schema, {"next": {"next": 3}}) != []


async def test_a_host_that_is_killed_leaves_no_process_and_a_session_to_resume(model, gate):
    # The command holds a pipe open, so the end of that pipe shows that the runner has ended the command.
    model.script(call("Bash", command="sleep 50 > gate"), say("Back"))
    source = "import cinnabar_sdk; cinnabar_sdk.connect_sync(sovereign=True).prompt('First')"
    os.environ["PYTHONPATH"] = str(SDK / "src")
    with subprocess.Popen([sys.executable, "-c", source]) as host, open("gate") as pipe:
        host.kill()
        assert pipe.read() == ""
    async with asyncio.timeout(PATIENCE):
        while b"live" in subprocess.check_output([os.environ["CINNABAR_BIN"], "sessions"]):
            await asyncio.sleep(0)
    async with await sdk.connect(continue_=True) as session:
        assert (await session.prompt("Second"))["answer"] == "Back"
    assert "First" in model.heard()


def test_a_type_checker_reports_wrong_options_and_infers_answers(tmp_path):
    lines = [
        "from cinnabar_sdk import connect_sync, run_sync, structured_schema",
        "run_sync('Work', modle='x')",
        "connect_sync(effort='heroic')",
        "connect_sync().set_mode(3)",
        "text: str = run_sync('Work', schema=structured_schema({}, int)).outcome['structured']",
        "number: int = connect_sync(schema=structured_schema({}, int)).prompt('Work')['structured']",
        "cost: float = connect_sync().request('session/facts')['usage']['total_cost_usd']",
    ]
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "-c", "\n".join(lines)]
    options = ["--config-file=", "--strict", f"--cache-dir={tmp_path}"]
    report = subprocess.run(command + options, env={"MYPYPATH": str(SDK / "src")}, capture_output=True, text=True)
    assert {line.split(":")[1] for line in report.stdout.splitlines() if ": error:" in line} == {"2", "3", "4", "5"}
