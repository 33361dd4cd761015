"""Hold a conversation, and deny whatever would change something."""

import asyncio

from cinnabar_sdk import connect, deny_permission


async def main() -> None:
    async with await connect(on_permission_request=lambda ask, context: deny_permission("Read-only host")) as session:
        print((await session.prompt("Inspect the tests"))["status"])
        print((await session.prompt("Explain the result")).get("answer"))
        print((await session.facts())["usage"]["total_cost_usd"])


asyncio.run(main())
