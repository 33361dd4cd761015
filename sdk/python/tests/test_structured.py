"""Output schemas, against the binary."""

import json

import pytest

from scripted import say

COUNT = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 0}}, "required": ["count"]}
NAME = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
BAD_FOR_THE_PACKAGE = {"type": "thing"}
BAD_FOR_THE_BINARY = {"type": "object", "minProperties": "several"}


@pytest.mark.parametrize("form", ["dictionary", "text", "file"])
def test_a_run_takes_its_schema_in_any_form(sdk, model, project, form):
    model.script(say('```json\n{"count": 3}\n```'))
    (project / "count.json").write_text(json.dumps(COUNT))
    schema = {"dictionary": COUNT, "text": json.dumps(COUNT), "file": "count.json"}[form]
    assert sdk.run_sync("Count", schema=schema).outcome["structured"] == {"count": 3}


def test_a_wrong_answer_is_tried_again_and_then_decoded(sdk, model):
    model.script(say('{"count": -1}'), say('{"count": 3}'))
    schema = sdk.structured_schema(COUNT, lambda value: range(value["count"]))
    assert sdk.run_sync("Count", schema=schema).outcome["structured"] == range(3)


def test_three_wrong_answers_leave_the_schema_unmet(sdk, model):
    model.script(say("Three"), say("Three, I said"), say("{}"))
    outcome = sdk.run_sync("Count", schema=COUNT).outcome
    assert (outcome["status"], "structured" in outcome, len(model.requests)) == ("schema_unmet", False, 3)


async def test_a_turns_schema_overrides_the_sessions(sdk, model):
    model.script(say('{"count": 1}'), say('{"name": "teal"}'), say('{"count": 2}'))
    async with await sdk.connect(schema=sdk.structured_schema(COUNT, lambda value: value["count"])) as session:
        assert (await session.prompt("Count"))["structured"] == 1
        assert (await session.prompt("Name", schema=NAME))["structured"] == {"name": "teal"}
        assert (await session.prompt("Count"))["structured"] == 2


async def test_a_turn_without_a_schema_has_no_structured_answer_and_the_prefix_holds(sdk, model):
    model.script(say('{"count": 1}'), say('{"count": 2}'))
    async with await sdk.connect() as session:
        assert (await session.prompt("Count", schema=COUNT))["structured"] == {"count": 1}
        assert "structured" not in await session.prompt("Chat")
    first, second = model.requests
    assert (first["system"], first["tools"]) == (second["system"], second["tools"])


@pytest.mark.parametrize("schema", [BAD_FOR_THE_PACKAGE, BAD_FOR_THE_BINARY], ids=["package", "binary"])
@pytest.mark.parametrize("door", ["run", "connect", "prompt", "steer", "follow_up", "send_prompt"])
async def test_a_bad_schema_is_refused_before_any_turn(sdk, model, request, door, schema):
    if not sdk.ours and door == "run" and schema is BAD_FOR_THE_BINARY:
        reason = "the published package reports this exit as a usage error"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=sdk.CinnabarUsageError, strict=True))
    with pytest.raises(sdk.CinnabarSchemaError) as raised:
        if door == "run":
            await (await sdk.run("Count", schema=schema)).outcome
        elif door == "connect":
            await (await sdk.connect(schema=schema)).close()
        else:
            async with await sdk.connect() as session:
                await getattr(session, door)("Count", schema=schema)
    assert (raised.value.issues[0].path.split(".")[0], raised.value.outcome) == ("schema", None)
    assert model.requests == []
