"""Print the answer as the model writes it."""

import asyncio

from cinnabar_sdk import run


async def main() -> None:
    task = await run("Explain the README", partial=True)
    async for row in task:
        if row["type"] == "text_delta":
            print(row["text"], end="", flush=True)
    result = await task.outcome
    print(f"\n{result['status']}")


asyncio.run(main())
