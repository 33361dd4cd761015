"""Give the model a Python function."""

import asyncio

from cinnabar_sdk import define_tool, run


async def main() -> None:
    greeting = define_tool("greeting", "Return a greeting", {}, lambda _: "Hello")
    task = await run("Use greeting to say hello", tools=[greeting])
    result = await task.outcome
    print(result["status"], result.get("answer"))


asyncio.run(main())
