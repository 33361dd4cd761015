"""Test a program against recorded rows, with no binary and no key."""

import asyncio

from cinnabar_sdk import run
from cinnabar_sdk.testing import fixture_outcome_row, fixture_session_row, start_fixture_server


async def main() -> None:
    rows = [fixture_session_row(), fixture_outcome_row(answer="ok")]
    async with await start_fixture_server({"rows": rows}) as fixture:
        task = await run("test", cinnabar=fixture.cinnabar)
        print((await task.outcome)["answer"])


asyncio.run(main())
