"""`cinnabar acp`, driven by the Agent Client Protocol's own Python client."""

import logging
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import acp
import pytest
from acp import schema

from scripted import ScriptedModel, call, say


class Editor:
    """It allows each call once."""

    def __init__(self) -> None:
        self.updates: list[Any] = []
        self.asks: list[schema.ToolCallUpdate] = []

    async def session_update(self, session_id: str, update: Any, **_: Any) -> None:
        self.updates.append(update)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        self.asks.append(tool_call)
        once = next(option for option in options if option.kind == "allow_once")
        outcome = schema.AllowedOutcome(outcome="selected", option_id=once.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind: type) -> list[Any]:
        return [update for update in self.updates if isinstance(update, kind)]

    def text(self, kind: type) -> str:
        return "".join(chunk.content.text for chunk in self.of(kind))


@pytest.fixture
def binary(project: Path) -> Iterator[str]:
    yield os.environ["CINNABAR_BIN"]
    subprocess.run([os.environ["CINNABAR_BIN"], "daemon", "stop"], check=True, capture_output=True)


async def test_the_official_client_drives_a_turn_with_an_ask_and_loads_it_again(
    model: ScriptedModel, project: Path, binary: str, caplog: pytest.LogCaptureFixture
) -> None:
    model.script(
        call("TodoWrite", todos=[{"content": "Greet", "status": "in_progress"}]),
        call("Write", file_path="greeting.txt", content="hello\n"),
        say("It is written."),
    )
    # No title and no handoff note, so that the model is asked for the script alone.
    editor, settings = Editor(), '{"models": {"slots": {"title": "off"}}, "memory": {"enabled": false}}'
    async with acp.spawn_agent_process(editor, binary, "acp", "--config", settings, env=os.environ) as (agent, _):
        greeting = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        assert (greeting.protocol_version, greeting.agent_capabilities.load_session) == (1, True)
        session = await agent.new_session(cwd=str(project), mcp_servers=[])
        assert session.modes.current_mode_id == "default"
        words = schema.TextContentBlock(type="text", text="Write a greeting")
        answer = await agent.prompt(session_id=session.session_id, prompt=[words])

        assert answer.stop_reason == "end_turn"
        assert (project / "greeting.txt").read_text() == "hello\n"
        [ask] = editor.asks
        diff = ask.content[-1]
        assert (ask.kind, diff.path, diff.old_text, diff.new_text) == (
            "edit",
            f"{project}/greeting.txt",
            None,
            "hello\n",
        )
        states = [own.status for own in editor.of(schema.ToolCallProgress) if own.tool_call_id == ask.tool_call_id]
        assert states == ["in_progress", "completed"]
        assert editor.text(schema.AgentMessageChunk) == "It is written.\n\n> Last check: none has run."
        assert [entry.content for entry in editor.of(schema.AgentPlanUpdate)[0].entries] == ["Greet"]
        assert "compact" in [own.name for own in editor.of(schema.AvailableCommandsUpdate)[0].available_commands]
        await agent.set_session_mode(session_id=session.session_id, mode_id="flow")

    editor = Editor()
    async with acp.spawn_agent_process(editor, binary, "acp", "--config", settings, env=os.environ) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        [listed] = (await agent.list_sessions(cwd=str(project))).sessions
        loaded = await agent.load_session(cwd=listed.cwd, session_id=listed.session_id, mcp_servers=[])
        assert loaded.modes.current_mode_id == "flow"
        assert editor.text(schema.UserMessageChunk) == "Write a greeting"
        assert editor.text(schema.AgentMessageChunk) == "It is written."

    # The client only logs an update that does not meet its schema.
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
