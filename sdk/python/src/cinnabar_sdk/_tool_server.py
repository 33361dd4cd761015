"""Serves inline tools over MCP's streamable HTTP: on loopback, behind a token, with no session and no stream."""

import asyncio
import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

from ._listener import Listening
from ._tools import ToolContext, ToolDefinition, call_tool
from ._version import __version__
from ._wire import MAX_LINE_BYTES, RPC_INVALID_PARAMS, RPC_METHOD_NOT_FOUND

INLINE_SERVER = "sdk-tools"
_MCP_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26")


class ToolServer:
    """Made by `serve_tools`. Pass `mcp` in the `mcp` option, or put `config` in a configuration of your own."""

    def __init__(self, tools: Sequence[ToolDefinition], name: str) -> None:
        self._tools = {tool.name: tool for tool in tools}
        if len(self._tools) < len(tools):
            raise ValueError("two tools have the same name")
        self._name = name
        self._authorization = f"Bearer {secrets.token_hex(32)}"
        self._calls: dict[ToolContext, Any] = {}
        self._listening = Listening(self._serve)

    @property
    def config(self) -> dict[str, Any]:
        url = f"http://127.0.0.1:{self._listening.port}"
        return {"type": "http", "url": url, "headers": {"Authorization": self._authorization}}

    @property
    def mcp(self) -> str:
        return json.dumps({"mcpServers": {self._name: self.config}})

    def cancel(self) -> None:
        """Tells every running call that its result is no longer wanted."""
        for context in self._calls:
            context.cancelled.set()

    async def close(self) -> None:
        self.cancel()
        await self._listening.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            status, reply = await self._exchange(reader)
            body = b"" if reply is None else json.dumps(reply).encode()
            head = f"HTTP/1.1 {status} {status.phrase}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
            writer.write(head.encode() + (body and b"Content-Type: application/json\r\n") + b"\r\n" + body)
            await writer.drain()

    async def _exchange(self, reader: asyncio.StreamReader) -> tuple[HTTPStatus, Any]:
        request, *lines = (await reader.readuntil(b"\r\n\r\n")).split(b"\r\n")
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(b":") for line in lines)}
        # Only a web page sends an Origin, and none has any business here.
        if b"origin" in headers:
            return HTTPStatus.FORBIDDEN, None
        if not secrets.compare_digest(headers.get(b"authorization", b""), self._authorization.encode()):
            return HTTPStatus.UNAUTHORIZED, None
        if not request.startswith(b"POST "):
            return HTTPStatus.METHOD_NOT_ALLOWED, None
        if not (length := headers.get(b"content-length", b"")).isdigit():
            return HTTPStatus.LENGTH_REQUIRED, None
        if int(length) > MAX_LINE_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, None
        try:
            message = json.loads(await reader.readexactly(int(length)))
        except ValueError:
            return HTTPStatus.BAD_REQUEST, None
        if not isinstance(message, dict) or not isinstance(params := message.get("params") or {}, dict):
            return HTTPStatus.BAD_REQUEST, None
        if "id" in message:
            answer = await self._answer(message["id"], message.get("method"), params)
            return HTTPStatus.OK, {"jsonrpc": "2.0", "id": message["id"]} | answer
        if message.get("method") == "notifications/cancelled":
            for context, call_id in self._calls.items():
                if call_id == params.get("requestId"):
                    context.cancelled.set()
        return HTTPStatus.ACCEPTED, None

    async def _answer(self, call_id: Any, method: Any, params: dict[str, Any]) -> dict[str, Any]:
        match method:
            case "initialize":
                wanted = params.get("protocolVersion")
                version = wanted if wanted in _MCP_VERSIONS else _MCP_VERSIONS[0]
                info = {"name": self._name, "version": __version__}
                return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
            case "ping":
                return {"result": {}}
            case "tools/list":
                listed = [
                    {"name": tool.name, "description": tool.description, "inputSchema": tool.input_schema}
                    for tool in self._tools.values()
                ]
                return {"result": {"tools": listed}}
            case "tools/call":
                if (tool := self._tools.get(str(params.get("name")))) is None:
                    return {"error": {"code": RPC_INVALID_PARAMS, "message": f"no tool is called {params.get('name')}"}}
                context = ToolContext(asyncio.Event())
                self._calls[context] = call_id
                try:
                    return {"result": await call_tool(tool, params.get("arguments") or {}, context)}
                finally:
                    del self._calls[context]
        return {"error": {"code": RPC_METHOD_NOT_FOUND, "message": f"no method is called {method}"}}


async def serve_tools(tools: Sequence[ToolDefinition], name: str = INLINE_SERVER) -> ToolServer:
    """Starts a server that the caller owns and closes. The `tools` option does both for you."""
    server = ToolServer(tools, name)
    await server._listening.start()
    return server
