"""A server on the official package, with a tool for each feature of the client.

`features.py stdio` speaks on standard input and output. `features.py http` prints its URL, and serves there.
"""

import base64
import os
import socket
import sys
from pathlib import Path
from typing import Any

import anyio
import uvicorn
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.types import ToolAnnotations
from pydantic import BaseModel

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="

server: MCPServer[Any] = MCPServer("features", log_level="WARNING")


class Person(BaseModel):
    name: str


@server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
def echo(text: str, times: int = 1) -> str:
    """Return the text."""
    return text * times


@server.tool()
def picture() -> Image:
    """Return a PNG of one pixel."""
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool()
async def count(steps: int, ctx: Context[Any, Any]) -> str:
    """Report progress at each step."""
    for step in range(1, steps + 1):
        await ctx.report_progress(step, steps, f"step {step}")
    return f"counted to {steps}"


@server.tool()
async def greet(ctx: Context[Any, Any]) -> str:
    """Ask for the user's name."""
    answer = await ctx.elicit("What is your name?", Person)
    return f"hello {answer.data.name}" if answer.action == "accept" else answer.action


@server.tool()
async def visit(url: str, ctx: Context[Any, Any]) -> str:
    """Send the user to a page, and then report that they have finished there."""
    answer = await ctx.elicit_url("Please visit this page.", url, "visit-1")
    if answer.action == "accept":
        await ctx.session.send_elicit_complete("visit-1", ctx.request_id)
    return answer.action


@server.tool()
async def hang(marker: str, ctx: Context[Any, Any]) -> str:
    """Report progress once, wait to be cancelled, and then write the file `marker`."""
    try:
        await ctx.report_progress(0, None, "waiting")
        await anyio.sleep_forever()
    except anyio.get_cancelled_exc_class():
        Path(marker).write_text("cancelled")
        raise
    return "woke"


@server.tool()
async def grow(ctx: Context[Any, Any]) -> str:
    """Add the tool `extra`."""
    server.add_tool(lambda: "extra ran", name="extra", description="A tool that came later.")
    await ctx.session.send_tool_list_changed()
    return "grown"


@server.tool()
def crash() -> str:
    """Exit in the middle of the call."""
    print("crashing on purpose", file=sys.stderr, flush=True)
    os._exit(3)


@server.resource("note://greeting")
def greeting() -> str:
    """A short note."""
    return "hello from a resource"


def listen() -> tuple[socket.socket, str]:
    """A socket on a free loopback port, and its origin."""
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def serve(served: MCPServer[Any], listener: socket.socket, origin: str) -> None:
    print(f"{origin}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(served.streamable_http_app(), log_level="warning")).run([listener])


if __name__ == "__main__":
    if sys.argv[1] == "http":
        serve(server, *listen())
    else:
        server.run("stdio")
