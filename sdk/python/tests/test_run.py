"""The `run` door, against the binary."""

import asyncio
import base64
import os
import signal

import pytest

from scripted import blocks_of, call, http_error, say
from support import is_alive, new_id, of_type, rows_seen

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def test_run_sync_returns_the_outcome_the_rows_and_the_exit(sdk, model):
    model.script(say("It is a readme."))
    result = sdk.run_sync("-Explain the README")
    assert (result.outcome["status"], result.outcome["answer"]) == ("completed", "It is a readme.")
    assert [row["type"] for row in result.rows] == ["session", "turn", "text", "step", "outcome"]
    assert [row["seq"] for row in result.rows] == [1, 2, 3, 4, 5]
    assert (result.exit.code, result.exit.signal) == (0, None)
    assert "-Explain the README" in model.heard()


async def test_partial_streams_deltas_before_their_block(sdk, model):
    model.script(say("Hello there"))
    task = await sdk.run("Greet", partial=True)
    texts = [(row["type"], row["text"]) async for row in task if "text" in row]
    assert texts == [("text_delta", "Hello"), ("text_delta", " there"), ("text", "Hello there")]
    assert (await task.outcome)["answer"] == "Hello there"


async def test_rows_arrive_while_the_model_is_still_working(sdk, model, project):
    model.script(step := say("Done").held())
    heard, unheard = [], []
    task = await sdk.run("Work")
    task.on("row", heard.append).on("text", unheard.append).off("text", unheard.append)
    assert (await task.session)["cwd"] == str(project)
    await rows_seen(task, "turn")
    step.release()
    await task.outcome
    assert (heard, unheard) == (task.rows, [])
    assert not is_alive(task.child.pid)


def test_launch_options_reach_the_model(sdk, model, project):
    model.script(say("Done"))
    (project / "more.md").write_text("Answer in Welsh.")
    (project / "inner").mkdir()
    id = new_id()
    options = sdk.RunOptions(model="anthropic/claude-sonnet-4-6", toolset=["Read", "Grep"], session_id=id)
    result = sdk.run_sync(
        "Work", options=options, brief_add_file=str(project / "more.md"), project="inner", stdin="piped"
    )
    request, session = model.requests[0], result.rows[0]
    assert request["model"] == "claude-sonnet-4-6"
    assert {tool["name"] for tool in request["tools"]} == {"Read", "Grep"}
    assert "Answer in Welsh." in str(request["system"])
    assert "piped" in model.heard()
    assert (session["session_id"], session["cwd"]) == (id, str(project / "inner"))


def test_a_run_resumes_another(sdk, model):
    model.script(say("Noted"), say("Teal"))
    id = sdk.run_sync("My colour is teal").outcome["session_id"]
    assert sdk.run_sync("Which colour?", resume=id).outcome["session_id"] == id
    assert "My colour is teal" in model.heard()


def test_an_ask_with_no_host_blocks_the_turn(sdk, model, project):
    model.script(call("Write", file_path="new.txt", content="x"), say("I may not."))
    result = sdk.run_sync("Write it")
    assert (result.outcome["status"], result.exit.code) == ("blocked", 1)
    assert [denial["tool"] for denial in result.outcome["denials"]] == ["Write"]
    assert not (project / "new.txt").exists()


def test_a_limit_is_an_outcome(sdk, model):
    model.script(call("Glob", pattern="*"))
    assert sdk.run_sync("Look", max_turns=1).outcome["status"] == "turn_limit"


def test_failed_authentication_is_an_outcome(sdk, model):
    model.script(http_error(401))
    outcome = sdk.run_sync("Work").outcome
    assert (outcome["status"], outcome["error"]["class"]) == ("failed", "auth")
    assert sdk.outcome_failed(outcome) and not sdk.is_retryable_outcome(outcome)
    with pytest.raises(sdk.CinnabarError, match="failed"):
        sdk.assert_completed(outcome)


def test_a_refusal_raises(sdk, model):
    with pytest.raises(sdk.CinnabarRefusal) as raised:
        sdk.run_sync("Work", resume=new_id())
    assert (raised.value.outcome["status"], raised.value.exit.code) == ("refused", 1)


async def test_a_usage_error_keeps_its_door_and_standard_error(sdk, model):
    chunks = []
    task = await sdk.run("Work", extra_args=["--no-such-flag"], on_stderr=chunks.append)
    with pytest.raises(sdk.CinnabarUsageError, match="--no-such-flag") as raised:
        await task.outcome
    assert (raised.value.door, raised.value.exit.code) == ("run", 2)
    assert "".join(chunks) == task.stderr == (await task.exit).stderr


def test_an_answer_of_ten_megabytes_arrives_whole(sdk, model):
    model.script(say(answer := "0123456789" * 1_000_000))
    assert sdk.run_sync("Count").outcome["answer"] == answer


@pytest.mark.parametrize("by", ["interrupt", "cancel"])
async def test_an_interrupt_settles_the_turn(sdk, model, by):
    model.script(step := say("Never").held())
    cancel = asyncio.Event()
    task = await sdk.run("Work", cancel=cancel)
    await step.reached()
    task.interrupt() if by == "interrupt" else cancel.set()
    assert (await task.outcome)["status"] == "interrupted"
    assert (await task.exit).code == 130


@pytest.mark.parametrize(
    ("end", "exit"),
    [
        (lambda task: task.terminate(), (143, None)),
        (lambda task: task.kill(), (None, "SIGKILL")),
        (lambda task: os.kill(task.child.pid, signal.SIGKILL), (None, "SIGKILL")),
    ],
    ids=["terminate", "kill", "outside"],
)
async def test_other_signals_raise(sdk, model, end, exit):
    model.script(step := say("Never").held())
    task = await sdk.run("Work")
    await step.reached()
    end(task)
    with pytest.raises(sdk.CinnabarExitError) as raised:
        await task.outcome
    assert (raised.value.exit.code, raised.value.exit.signal, raised.value.door) == (*exit, "run")


@pytest.mark.parametrize("form", ["bytes", "path", "base64"])
async def test_a_prompt_of_blocks_carries_an_image(sdk, model, project, form):
    model.script(say("A pixel"))
    (project / "pixel.png").write_bytes(PIXEL)
    data = {"bytes": PIXEL, "path": project / "pixel.png", "base64": base64.b64encode(PIXEL).decode()}[form]
    task = await sdk.run([sdk.text_block("What is it?"), sdk.image_block(data, "image/png")])
    assert (await task.outcome)["answer"] == "A pixel"
    [image] = blocks_of(model.requests[0]["messages"][-1], "image")
    assert base64.b64decode(image["source"]["data"]) == PIXEL


async def test_an_iterable_prompt_is_a_turn_for_each_item(sdk, model):
    model.script(say("One"), say("Two"))
    answered = asyncio.Event()

    async def prompts():
        yield "First"
        await answered.wait()
        yield {"type": "prompt", "content": "Second"}

    task = await sdk.run(prompts())
    task.on("outcome", lambda _: answered.set())
    assert (await task.outcome)["answer"] == "Two"
    assert [(row["turn"], row["answer"]) for row in of_type(task.rows, "outcome")] == [(1, "One"), (2, "Two")]


async def test_rows_sent_by_hand_all_run_before_the_exit(sdk, model):
    model.script(say("One"), say("Two"))
    task = await sdk.run(input="rows")
    await task.send({"type": "prompt", "content": "First"})
    await task.send_prompt("Second", priority="later")
    task.close_input()
    assert (await task.outcome)["answer"] == "Two"
    assert (await task.exit).code == 0


async def test_a_run_that_was_sent_no_row_writes_nothing(sdk, model):
    task = await sdk.run(input="rows")
    task.close_input()
    with pytest.raises(sdk.CinnabarExitError):
        await task.outcome
    assert task.rows == []


def test_run_sync_gives_up_at_its_timeout(sdk, model):
    model.script(say("Never").held())
    with pytest.raises(sdk.CinnabarError, match=r"no outcome within 0\.1 seconds"):
        sdk.run_sync("Work", timeout=0.1)


def test_run_sync_can_interrupt_at_its_timeout(sdk, model):
    model.script(say("Never").held())
    assert sdk.run_sync("Work", timeout=0.1, interrupt_on_timeout=True).outcome["status"] == "interrupted"
