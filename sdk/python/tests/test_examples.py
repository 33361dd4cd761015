"""Each example, as a program of its own, through each package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from scripted import PATIENCE, call, say

SDK = Path(__file__).parents[1]
# What the model does, and a pattern for all that the example prints.
EXAMPLES = {
    "quickstart": (lambda: [say("It explains.")], r"It explains\.\n"),
    "streaming": (lambda: [say("It explains.")], r"It explains\.\ncompleted\n"),
    "host_session": (
        lambda: [call("Bash", command="touch it"), say("Denied"), say("They pass")],
        r"completed\nThey pass\n0\.0*[1-9]\d*\n",
    ),
    "inline_tool": (lambda: [call("mcp__sdk-tools__greeting"), say("Hello")], r"completed Hello\n"),
    "structured_answer": (
        lambda: [say('{"passed": true, "reason": "Yes"}')],
        r"Verdict\(passed=True, reason='Yes'\)\n",
    ),
    "without_a_model": (list, r"ok\n"),
}


@pytest.mark.parametrize("example", sorted((SDK / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_an_example_prints_what_it_should(sdk, model, example):
    steps, output = EXAMPLES[example.stem]
    model.script(*steps())
    source = example.read_text().replace("cinnabar_sdk", sdk.name)
    if not sdk.ours:
        source = source.replace("cinnabar", "mercury")
    os.environ["PYTHONPATH"] = str(SDK / "src")
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(output, done.stdout)
