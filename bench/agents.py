"""How each agent is pointed at the scripted model, in a scratch home of its own."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

MODEL = "claude-sonnet-4-6"
NEWEST = "<newest session>"
KEY = "sk-ant-race-0000000000000000000000"


@dataclass
class Launch:
    """Arguments after the executable; the prompt is appended to `run` and `resume`."""

    run: list[str]
    resume: list[str]
    chat: list[str]
    env: dict[str, str]
    sessions: str = ""
    """For an agent that resumes only by id: a glob under its home whose newest file's stem replaces NEWEST."""


def _write(path: Path, content: str | dict[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def cinnabar(home: Path, project: Path, url: str) -> Launch:
    model = ["--model", f"anthropic/{MODEL}"]
    run = ["run", "--sovereign", *model]
    return Launch(run, [*run, "--continue"], ["--chat", *model], {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY})


def claude(home: Path, project: Path, url: str) -> Launch:
    approved = {"approved": [KEY[-20:]], "rejected": []}
    _write(
        home / ".claude.json",
        {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": approved,
            "projects": {str(project): {"hasTrustDialogAccepted": True}},
        },
    )
    run = ["-p", "--allowedTools=Bash", "--model", MODEL]
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return Launch(run, [*run, "--continue"], ["--model", MODEL], env)


def codex(home: Path, project: Path, url: str) -> Launch:
    _write(
        home / ".codex/config.toml",
        f"""
model = "race"
model_provider = "race"
model_context_window = 1000000
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}
model_providers.race = {{ name = "race", base_url = "{url}/v1", wire_api = "responses", env_key = "RACE_KEY" }}
projects."{project}".trust_level = "trusted"
""",
    )
    return Launch(["exec"], ["exec", "resume", "--last"], [], {"RACE_KEY": KEY})


def jcode(home: Path, project: Path, url: str) -> Launch:
    common = ["--no-update", "--provider", "anthropic-api", "--model", MODEL]
    env = {"ANTHROPIC_BASE_URL": f"{url}/v1", "ANTHROPIC_API_KEY": KEY, "JCODE_NO_TELEMETRY": "1"}
    return Launch([*common, "run"], [*common, "--resume", NEWEST, "run"], common, env, ".jcode/sessions/*.json")


def opencode(home: Path, project: Path, url: str) -> Launch:
    provider = {"anthropic": {"options": {"baseURL": f"{url}/v1", "apiKey": KEY}}}
    _write(
        home / ".config/opencode/opencode.json",
        {
            "model": f"anthropic/{MODEL}",
            "provider": provider,
            "permission": "allow",
            "autoupdate": False,
            "share": "disabled",
        },
    )
    env = {f"OPENCODE_DISABLE_{what}": "1" for what in ("MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")}
    return Launch(["run"], ["run", "--continue"], [], env)


def pi(home: Path, project: Path, url: str) -> Launch:
    _write(home / ".pi/agent/models.json", {"providers": {"anthropic": {"baseUrl": url}}})
    model = ["--provider", "anthropic", "--model", MODEL]
    return Launch([*model, "-p"], [*model, "--continue", "-p"], model, {"ANTHROPIC_API_KEY": KEY, "PI_OFFLINE": "1"})


AGENTS = {setup.__name__: setup for setup in (cinnabar, claude, codex, jcode, opencode, pi)}
