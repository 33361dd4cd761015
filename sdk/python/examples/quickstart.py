"""Run one task and print its answer."""

from cinnabar_sdk import run_sync

print(run_sync("Explain the README").outcome.get("answer"))
