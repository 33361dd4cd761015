"""Get the answer as a value of your own type, from a program that blocks."""

from dataclasses import dataclass
from typing import assert_type

from cinnabar_sdk import assert_completed, connect_sync, structured_schema


@dataclass
class Verdict:
    passed: bool
    reason: str


VERDICT = structured_schema(
    {
        "type": "object",
        "properties": {"passed": {"type": "boolean"}, "reason": {"type": "string"}},
        "required": ["passed", "reason"],
        "additionalProperties": False,
    },
    lambda value: Verdict(**value),
)

with connect_sync() as session:
    outcome = assert_completed(session.prompt("Does the README say how to install?", schema=VERDICT))
    print(assert_type(outcome["structured"], Verdict))
