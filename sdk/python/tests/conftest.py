"""Tests that take `sdk` run twice: through our package, and through the one that was published for Mercury."""

import asyncio
import importlib
import inspect
import os
from pathlib import Path
from unittest import mock

import pytest

from scripted import KEY, ScriptedModel
from support import Gate

BINARY = Path(os.environ.get("CINNABAR_BIN", Path(__file__).parents[3] / "target/debug/cinnabar")).absolute()


class Package:
    """Either package, under our names."""

    def __init__(self, name):
        self.name = name
        self.ours = name == "cinnabar_sdk"
        self.testing = importlib.import_module(f"{name}.testing")
        self._module = importlib.import_module(name)

    def __getattr__(self, name):
        return getattr(self._module, name if self.ours else name.replace("Cinnabar", "Mercury"))


@pytest.fixture(params=["cinnabar_sdk", "mercury_cli_sdk"], ids=["ours", "published"])
def sdk(request):
    return Package(request.param)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder: an empty project, with a scratch home and nothing of the real environment but PATH."""
    for name in ("home", "project", "tmp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "tmp"),
        "CINNABAR_HOME": str(tmp_path / "home/cinnabar"),
        "CINNABAR_BIN": str(BINARY),
        "MERCURY_BIN": str(BINARY),
        "PYTEST_CURRENT_TEST": os.environ["PYTEST_CURRENT_TEST"],
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        yield Path.cwd()


@pytest.fixture
def model(project):
    """The scripted model that the binary is pointed at. A request that it has to refuse fails the test."""
    server = ScriptedModel()
    os.environ.update(
        ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY=KEY, CINNABAR_MODEL="anthropic/claude-sonnet-5-6"
    )
    yield server
    server.close()
    assert server.faults == []


@pytest.fixture
def gate(project):
    gate = Gate(project / "gate")
    yield gate
    gate.close()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an async test on a loop of its own, and holds our package to leaving no task behind."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}

    async def main():
        await pyfuncitem.obj(**arguments)
        if "sdk" not in arguments or arguments["sdk"].ours:
            assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    return True
