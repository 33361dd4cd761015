"""One install is the whole set-up."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from scripted import PATIENCE, say

WHEEL = os.environ.get("CINNABAR_WHEEL") and Path(os.environ["CINNABAR_WHEEL"]).absolute()
QUICKSTART = Path(__file__).parents[1] / "examples/quickstart.py"


@pytest.mark.skipif(not WHEEL, reason="CINNABAR_WHEEL names no wheel; scripts/test builds one")
def test_the_wheel_alone_runs_the_quickstart(model, tmp_path):
    model.script(say("It explains."))
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-index", WHEEL], check=True)
    del os.environ["CINNABAR_BIN"]
    os.environ["PATH"] = str(tmp_path / "nowhere")
    done = subprocess.run([python, "-I", QUICKSTART], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("It explains.\n", "")
    assert list((tmp_path / "venv").glob("lib/*/site-packages/cinnabar_sdk/py.typed"))
