"""`cinnabar mcp` against servers on the official `mcp` package, over both transports and through OAuth."""

import json
import os
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

SERVERS = Path(__file__).parent / "mcp_servers"
PATIENCE = 60
BROWSER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def running(home: Path, *command: str) -> Iterator[subprocess.Popen[str]]:
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "CINNABAR_HOME": str(home / "cinnabar")}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=home, env=env, stdin=subprocess.DEVNULL, stdout=pipe, text=True) as process:
        watchdog = threading.Timer(PATIENCE, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()


def command(*words: str) -> list[str]:
    return [os.path.abspath(os.environ["CINNABAR_BIN"]), "mcp", *words]


def mcp(home: Path, *words: str) -> str:
    with running(home, *command(*words)) as process:
        output = process.communicate()[0]
        assert process.returncode == 0
        return output


@contextmanager
def signing_in(home: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    with running(home, *command("login", "vault")) as login:
        assert "Open this" in line(login)
        yield login, line(login)


def sign_in(home: Path) -> None:
    with signing_in(home) as (login, url):
        assert b"You are signed in" in BROWSER.open(url, timeout=PATIENCE).read()
        assert (line(login), login.wait()) == ("Signed in to vault.", 0)


@pytest.fixture
def vault(tmp_path: Path) -> Iterator[str]:
    """The URL of an OAuth server that has been added as `vault`."""
    with running(tmp_path, sys.executable, str(SERVERS / "oauth.py")) as server:
        url = line(server)
        mcp(tmp_path, "add", "vault", url)
        yield url


def test_servers_connect_over_both_transports(tmp_path: Path) -> None:
    features = [sys.executable, str(SERVERS / "features.py")]
    with running(tmp_path, *features, "http") as server:
        mcp(tmp_path, "add", "local", "--", *features, "stdio")
        mcp(tmp_path, "add", "remote", line(server))
        assert mcp(tmp_path, "list") == "local   stdio  connected, 10 tools\nremote  http   connected, 10 tools\n"
    assert "remote  http   failed" in mcp(tmp_path, "list")


def test_a_sign_in_lasts_until_logout(tmp_path: Path, vault: str) -> None:
    assert "needs a sign-in: run `cinnabar mcp login vault`" in mcp(tmp_path, "list")
    sign_in(tmp_path)
    assert "connected" in mcp(tmp_path, "list")
    [tokens] = (tmp_path / "cinnabar/mcp").glob("*.json")
    assert tokens.stat().st_mode & 0o777 == 0o600
    assert mcp(tmp_path, "logout", "vault") == "Signed out of vault.\n"
    assert "needs a sign-in" in mcp(tmp_path, "list")


def test_a_host_starts_a_sign_in_cancels_it_and_completes_another(sdk, model, vault: str) -> None:
    with sdk.connect_sync(mcp=[json.dumps({"mcpServers": {"vault": {"url": vault}}})]) as session:
        assert session.mcp_action("vault", "authenticate")["detail"].startswith("http")
        assert session.mcp_action("vault", "cancel-auth")["outcome"] == "applied"
        assert "authorization_url" not in session.facts()["mcp"][0]
        url = session.mcp_action("vault", "authenticate")["detail"]
        assert b"You are signed in" in BROWSER.open(url, timeout=PATIENCE).read()
        deadline = time.monotonic() + PATIENCE
        while session.mcp_tools("vault")["state"] != "connected":
            assert time.monotonic() < deadline


def test_sessions_take_turns_to_refresh_a_token_that_works_once(tmp_path: Path, vault: str) -> None:
    sign_in(tmp_path)
    [tokens] = (tmp_path / "cinnabar/mcp").glob("*.json")
    before = tokens.read_text()
    BROWSER.open(vault.replace("/mcp", "/expire"), data=b"", timeout=PATIENCE).close()
    with ExitStack() as stack:
        sessions = [stack.enter_context(running(tmp_path, *command("list"))) for _ in range(6)]
        assert all("connected" in listed for listed in [line(session) for session in sessions])
    assert tokens.read_text() != before


def test_a_stray_callback_is_ignored_and_a_refusal_ends_the_sign_in(tmp_path: Path, vault: str) -> None:
    with signing_in(tmp_path) as (login, url):
        query = parse_qs(urlsplit(url).query)
        [callback], [state] = query["redirect_uri"], query["state"]
        for reply, status in [("code=x&state=wrong", "404"), (f"error=access_denied&state={state}", "400")]:
            with pytest.raises(urllib.error.HTTPError, match=status):
                BROWSER.open(f"{callback}?{reply}", timeout=PATIENCE)
        assert login.wait() == 1
    assert "needs a sign-in" in mcp(tmp_path, "list")


def test_a_wrong_key_is_not_mistaken_for_a_missing_sign_in(tmp_path: Path, vault: str) -> None:
    mcp(tmp_path, "add", "keyed", vault, "--header", "Authorization: Bearer wrong")
    assert "keyed  http   failed: it refused its Authorization header" in mcp(tmp_path, "list")
