"""What the runner asks of its host: permission, answers, files and terminals."""

import asyncio
import os

import pytest

from scripted import PATIENCE, call, say
from support import of_type

QUESTION = {
    "question": "Which colour?",
    "header": "Colour",
    "multiSelect": False,
    "options": [{"label": "Teal", "description": "Cool"}, {"label": "Rust", "description": "Warm"}],
}


def write(name="new.txt"):
    return call("Write", file_path=name, content="from the model")


class Undecided:
    """A host that holds an ask until the runner takes it back."""

    def __init__(self):
        self.asked, self.cancelled = asyncio.Event(), asyncio.Event()

    async def __call__(self, ask, context):
        self.asked.set()
        try:
            await asyncio.Future()
        finally:
            if context.cancelled.is_set():
                self.cancelled.set()


async def test_an_allowed_ask_runs(sdk, model, project):
    model.script(write(), say("Written"))
    asks = []

    async def allow(ask, context):
        asks.append((ask, context.id, context.cancelled.is_set()))
        return sdk.allow_permission()

    async with await sdk.connect(on_permission_request=allow) as session:
        assert (await session.prompt("Write"))["status"] == "completed"
    [(ask, id, cancelled)], [made] = asks, of_type(session.rows, "tool_call")
    assert (ask["tool_name"], ask["tool_use_id"], ask["input"]) == ("Write", made["call_id"], made["input"])
    assert id > 0 and not cancelled
    assert (project / "new.txt").read_text() == "from the model"


def test_a_denied_ask_tells_the_model_why(sdk, model, project):
    model.script(write(), say("Understood"))
    with sdk.connect_sync(on_permission_request=lambda *_: sdk.deny_permission("Read-only host")) as session:
        outcome = session.prompt("Write")
    assert (outcome["status"], [denial["tool"] for denial in outcome["denials"]]) == ("completed", ["Write"])
    assert "Read-only host" in model.heard()
    assert not (project / "new.txt").exists()


async def test_a_denial_can_stop_the_turn(sdk, model):
    model.script(write())
    async with await sdk.connect(on_permission_request=lambda *_: sdk.deny_permission(stop=True)) as session:
        assert (await session.prompt("Write"))["status"] == "interrupted"


async def test_the_host_can_change_the_input(sdk, model, project):
    model.script(write(), say("Written"))

    def amend(ask, _):
        return sdk.allow_permission(input={**ask["input"], "content": "from the host"})

    async with await sdk.connect(handlers={"permission/request": amend}) as session:
        await session.prompt("Write")
    assert (project / "new.txt").read_text() == "from the host"


@pytest.mark.parametrize("source", ["own", "suggested"])
async def test_rules_in_an_answer_spare_the_next_ask(sdk, model, project, source):
    model.script(*(call("Bash", command="mktemp -p .") for _ in range(2)), say("Made"))
    rule = {"toolName": "Bash", "ruleContent": "mktemp *"}
    own = [{"type": "addRules", "rules": [rule], "behavior": "allow", "destination": "session"}]
    asks = []

    def allow_always(ask, _):
        asks.append(ask)
        return sdk.allow_permission(rules=own if source == "own" else ask["suggestions"])

    async with await sdk.connect(on_permission_request=allow_always) as session:
        await session.prompt("Make two")
    assert (len(asks), len(list(project.glob("tmp.*")))) == (1, 2)


async def test_a_change_of_mode_judges_an_open_ask_again(sdk, model, project):
    model.script(write(), say("Written"))
    async with await sdk.connect(on_permission_request=(host := Undecided())) as session:
        turn = asyncio.create_task(session.prompt("Write"))
        await asyncio.wait_for(host.asked.wait(), PATIENCE)
        await session.set_mode("implement")
        assert (await turn)["status"] == "completed"
        await asyncio.wait_for(host.cancelled.wait(), PATIENCE)
    assert (project / "new.txt").exists()
    assert [row["mode"] for row in of_type(session.rows, "mode")] == ["implement"]


async def test_an_interrupt_takes_an_open_ask_back(sdk, model):
    model.script(write())
    async with await sdk.connect(on_permission_request=(host := Undecided())) as session:
        turn = asyncio.create_task(session.prompt("Write"))
        await asyncio.wait_for(host.asked.wait(), PATIENCE)
        await session.interrupt()
        assert (await turn)["status"] == "interrupted"
        await asyncio.wait_for(host.cancelled.wait(), PATIENCE)


async def test_an_unanswered_ask_expires(sdk, model, project):
    model.script(write(), say("No one answered"))
    os.environ["CINNABAR_PERMISSION_ASK_EXPIRY_MINUTES"] = "0.002"
    async with await sdk.connect(on_permission_request=(host := Undecided())) as session:
        assert (await session.prompt("Write"))["status"] == "blocked"
        await asyncio.wait_for(host.cancelled.wait(), PATIENCE)
    assert not (project / "new.txt").exists()


async def test_with_no_handler_an_ask_blocks(sdk, model, project):
    model.script(write(), say("I may not"))
    async with await sdk.connect() as session:
        assert (await session.prompt("Write"))["status"] == "blocked"
    assert not (project / "new.txt").exists()


async def test_a_handler_that_raises_allows_nothing(sdk, model, project):
    model.script(write(), say("I may not"))
    async with await sdk.connect(on_permission_request=lambda *_: 1 / 0) as session:
        assert (await session.prompt("Write"))["answer"] == "I may not"
    assert not (project / "new.txt").exists()


async def test_the_host_answers_a_question(sdk, model):
    model.script(call("AskUserQuestion", questions=[QUESTION]), say("So be it"))

    def answer(ask, _):
        return sdk.allow_permission(input={**ask["input"], "answers": {"Which colour?": "Ochre"}})

    async with await sdk.connect(on_permission_request=answer) as session:
        assert (await session.prompt("Paint"))["status"] == "completed"
    assert "Ochre" in model.heard()


def test_a_question_that_no_one_can_answer_is_quoted_on_the_outcome(sdk, model):
    model.script(call("AskUserQuestion", questions=[QUESTION]), say("I need to know."))
    outcome = sdk.run_sync("Paint").outcome
    assert outcome["status"] == "blocked"
    assert "Which colour?" in outcome["error"]["message"]


async def test_file_tools_go_through_the_hosts_buffers(sdk, model, project):
    (path := project / "open.txt").write_text("on disk\n")
    buffers = {str(path): "unsaved words\n"}
    model.script(
        call("Read", file_path="open.txt"),
        call("Edit", file_path="open.txt", old_string="unsaved", new_string="edited"),
        say("Edited"),
    )
    async with await sdk.connect(
        mode="implement",
        on_read_text_file=lambda params, _: {"content": buffers[params["path"]]},
        on_write_text_file=lambda params, _: buffers.update({params["path"]: params["content"]}),
    ) as session:
        await session.prompt("Edit")
    assert (buffers, path.read_text()) == ({str(path): "edited words\n"}, "on disk\n")


async def test_explicit_capabilities_override_inference(sdk, model, project):
    (project / "open.txt").write_text("on disk\n")
    model.script(call("Read", file_path="open.txt"), say("Read"))
    host = {"on_read_text_file": lambda *_: {"content": "unsaved"}, "capabilities": {"fs_read_text_file": False}}
    async with await sdk.connect(**host) as session:
        await session.prompt("Read")
    assert "on disk" in model.heard()


@pytest.mark.parametrize("whole", [True, False], ids=["all five", "four"])
async def test_only_a_whole_set_of_terminal_handlers_takes_the_shell(sdk, model, whole):
    model.script(call("Bash", command="echo ran-$((1 + 1))"), say("Ran"))
    results = {
        "create": {"terminal_id": "t1"},
        "wait_for_exit": {"exit_code": 0},
        "output": {"output": "ran in the host", "truncated": False, "exit_status": {"exit_code": 0}},
        "release": {},
    } | ({"kill": {}} if whole else {})
    calls = {}

    def handler(verb):
        def handle(params, _):
            calls[verb] = params
            return results[verb]

        return handle

    async with await sdk.connect(sovereign=True, handlers={f"terminal/{v}": handler(v) for v in results}) as session:
        await session.prompt("Run")
    assert ("ran in the host" if whole else "ran-2") in of_type(session.rows, "tool_result")[0]["output"]
    if whole:
        assert (calls["create"]["command"], calls["create"]["args"][0]) == ("bash", "-c")
        assert "echo ran-" in calls["create"]["args"][1]
        assert calls["release"] == {"terminal_id": "t1"}
