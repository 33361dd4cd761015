"""Input that arrives while a turn runs, against the binary."""

import asyncio

import pytest

import cinnabar_sdk
from scripted import call, say
from support import facts_until, new_id, of_type, rows_seen


async def start_turn(session, step):
    await session.send_prompt("First")
    await step.reached()


async def queued(session):
    return (await facts_until(session, lambda facts: facts["queue"]))["queue"]


async def test_now_interrupts_and_runs_before_next_and_later(sdk, model):
    model.script(step := say("Never").held(), say("Now"), say("Next"), say("Later"))
    now, next, later = new_id(), new_id(), new_id()
    async with await sdk.connect() as session:
        await start_turn(session, step)
        await session.follow_up("Do it later", id=later)
        await session.send_prompt("Do it next", id=next)
        waiting = (await session.facts())["queue"]
        assert {item["uuid"]: item["priority"] for item in waiting} == {next: "next", later: "later"}
        await session.steer("Do it now", id=now)
        assert session.last_prompt_id == now
        outcomes = await rows_seen(session, "outcome", 4)
    assert [row["status"] for row in outcomes] == ["interrupted", "completed", "completed", "completed"]
    assert [row["message_ids"] for row in of_type(session.rows, "turn")[1:]] == [[now], [next], [later]]


async def test_a_prompt_folds_into_the_turn_at_a_tool_boundary(sdk, model):
    model.script(step := call("Glob", pattern="*").held(), say("Both done"))
    async with await sdk.connect() as session:
        await start_turn(session, step)
        turn = asyncio.create_task(session.prompt("And this"))
        [item] = await queued(session)
        step.release()
        outcome = await turn
    assert (outcome["turn"], outcome["answer"]) == (1, "Both done")
    assert [mark["id"] for mark in of_type(session.rows, "text")[0]["in_reply_to"]] == [item["uuid"]]
    assert "And this" in model.heard()


async def test_later_does_not_fold(sdk, model):
    model.script(step := call("Glob", pattern="*").held(), say("One"), say("Two"))
    async with await sdk.connect() as session:
        await start_turn(session, step)
        await session.follow_up("Afterwards")
        step.release()
        await rows_seen(session, "outcome", 2)
    assert ["Afterwards" in model.heard(index) for index in range(3)] == [False, False, True]


async def test_with_no_boundary_left_a_prompt_is_the_next_turn(sdk, model):
    model.script(step := say("One").held(), say("Two"))
    async with await sdk.connect() as session:
        await start_turn(session, step)
        turn = asyncio.create_task(session.prompt("Second"))
        await queued(session)
        step.release()
        outcome = await turn
    assert (outcome["turn"], outcome["answer"]) == (2, "Two")


async def test_a_folded_prompt_that_gets_no_reply_raises(sdk, model):
    model.script(step := call("Glob", pattern="*").held(), reply := say("Never").held())
    async with await sdk.connect() as session:
        await start_turn(session, step)
        turn = asyncio.create_task(session.prompt("And this"))
        await queued(session)
        step.release()
        await reply.reached()
        await session.interrupt()
        lost = "prompt: turn 1 ended interrupted and the runner holds this prompt neither queued nor in a turn; "
        with pytest.raises(sdk.CinnabarError, match=lost):
            await asyncio.wait_for(turn, 10)


async def test_withdrawing_a_prompt_ends_the_wait_for_it(sdk, model):
    model.script(step := say("One").held())
    async with await sdk.connect() as session:
        await start_turn(session, step)
        first = session.last_prompt_id
        turn = asyncio.create_task(session.prompt("Second thoughts"))
        [item] = await queued(session)
        assert await session.withdraw(item["uuid"]) == {"withdrawn": True, "text": "Second thoughts"}
        with pytest.raises(sdk.CinnabarError, match="prompt: withdrawn"):
            await turn
        assert await session.withdraw(first) == {"withdrawn": False, "reason": "taken"}
        assert await session.withdraw(new_id()) == {"withdrawn": False, "reason": "unknown"}
        assert (await session.facts())["queue"] == []


async def test_a_repeated_id_is_not_accepted(sdk, model):
    model.script(say("Once"))
    async with await sdk.connect() as session:
        assert await session.send_prompt("Work", id=(id := new_id())) == {"accepted": True}
        await rows_seen(session, "outcome")
        assert await session.send_prompt("Work", id=id) == {"accepted": False, "reason": "duplicate"}


async def test_cancelling_a_wait_leaves_the_turn_running(sdk, model):
    model.script(step := say("Done").held())
    async with await sdk.connect() as session:
        turn = asyncio.create_task(session.prompt("Work"))
        await step.reached()
        with pytest.raises(sdk.CinnabarError):
            await session.prompt("A second wait")
        turn.cancel()
        await asyncio.wait([turn])
        step.release()
        assert (await rows_seen(session, "outcome"))[0]["answer"] == "Done"


async def test_interrupt_on_cancel_ends_the_turn_too(sdk, model):
    model.script(step := say("Never").held())
    async with await sdk.connect() as session:
        cancel = asyncio.Event()
        turn = asyncio.create_task(session.prompt("Work", cancel=cancel, interrupt_on_cancel=True))
        await step.reached()
        cancel.set()
        with pytest.raises(sdk.CinnabarError, match="prompt: cancelled"):
            await turn
        assert (await rows_seen(session, "outcome"))[0]["status"] == "interrupted"


async def test_an_interrupt_ends_only_the_turn_that_it_names(sdk, model, gate):
    model.script(call("Bash", command=gate.command), say("Carrying on"))
    async with await sdk.connect(sovereign=True) as session:
        assert await session.interrupt() == {"interrupted": False}
        turn = asyncio.create_task(session.prompt("Work"))
        await gate.reached()
        assert await session.interrupt(turn_id="another") == {"interrupted": False}
        assert await session.interrupt() == {"interrupted": True}
        assert (await turn)["status"] == "interrupted"
        assert (await session.prompt("Go on"))["answer"] == "Carrying on"


async def test_a_shell_row_is_a_turn_whose_output_the_model_sees(sdk, model):
    model.script(say("Forty-two"))
    async with await sdk.connect() as session:
        await session.send_shell("echo $((6 * 7))x")
        await rows_seen(session, "outcome")
        assert "42x" in of_type(session.rows, "command_output")[0]["text"]
        assert model.requests == []
        await session.prompt("What did it print?")
    assert "42x" in model.heard()


async def test_a_note_reaches_the_running_turn(sdk, model):
    model.script(step := call("Glob", pattern="*").held(), say("Noted"))
    async with await sdk.connect() as session:
        await start_turn(session, step)
        assert await session.send_note("main", "The build is red") == {"accepted": True}
        step.release()
        await rows_seen(session, "outcome")
    assert "The build is red" in model.heard()


async def test_a_running_shell_moves_to_the_background(sdk, model, gate):
    model.script(call("Bash", command=gate.command), say("Left it running"))
    async with await sdk.connect(sovereign=True) as session:
        turn = asyncio.create_task(session.prompt("Work"))
        await gate.reached()
        assert await session.background_shell() == {"taken": 1}
        assert (await turn)["answer"] == "Left it running"
        assert [(item["kind"], item["command"]) for item in (await session.facts())["work"]] == [
            ("shell", gate.command)
        ]


async def test_send_now_delivers_the_waiting_line_past_a_running_shell(model, gate):
    # The published package is older than this method.
    model.script(call("Bash", command=gate.command), say("Heard you"))
    async with await cinnabar_sdk.connect(sovereign=True) as session:
        await start_turn(session, gate)
        turn = asyncio.create_task(session.prompt("Urgent"))
        await queued(session)
        counts = await session.send_now()
        assert (counts["queued"], counts["shells"], counts["crewmates"]) == (1, 1, 0)
        outcome = await turn
    assert (outcome["turn"], outcome["answer"]) == (1, "Heard you")
    assert "Urgent" in model.heard()
