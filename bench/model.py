"""A scripted model server on loopback that speaks Anthropic Messages and OpenAI Responses.

It streams whatever a script returns, records when each request arrived and each reply
ended, and refuses a history with an unanswered tool call, as the real APIs do.
"""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
SHELL_TOOLS = ("Bash", "bash", "exec_command", "shell_command")
_ids = itertools.count(1)


@dataclass
class Reply:
    """One model response: text chunks, then tool calls as (name, input)."""

    text: list[str] = field(default_factory=list)
    calls: list[tuple[str, Json]] = field(default_factory=list)
    status: int = 200
    error: str = ""


@dataclass
class Request:
    body: Json
    size: int
    arrived: float
    answered: float = 0.0

    @property
    def history(self) -> list[Json]:
        return self.body.get("messages") or self.body.get("input") or []

    @property
    def tools(self) -> dict[str, Json]:
        return {
            t["name"]: t.get("input_schema") or t.get("parameters") or {}
            for t in self.body.get("tools") or []
            if "name" in t
        }

    def shell(self, command: str) -> tuple[str, Json]:
        """A call of this agent's own shell tool, with its other required fields filled in."""
        name = next(n for n in SHELL_TOOLS if n in self.tools)
        schema = self.tools[name]
        filler = {"string": "run a command", "boolean": False}
        arguments: Json = {key: filler.get(schema["properties"][key].get("type")) for key in schema.get("required", [])}
        arguments["cmd" if "cmd" in schema["properties"] else "command"] = command
        if "login" in schema["properties"]:
            arguments["login"] = False
        return name, arguments

    def unanswered_calls(self) -> set[str]:
        """Ids of tool calls without a result, and of results without a call."""
        parts = [p for m in self.history for p in (m["content"] if isinstance(m.get("content"), list) else [m])]
        calls = {p.get("call_id") or p["id"] for p in parts if p.get("type") in ("tool_use", "function_call")}
        results = {
            p.get("call_id") or p["tool_use_id"]
            for p in parts
            if p.get("type") in ("tool_result", "function_call_output")
        }
        return calls ^ results


def anthropic_events(request: Request, reply: Reply) -> Iterator[Json]:
    usage = {
        "input_tokens": request.size // 4,
        "output_tokens": 1,
        "cache_read_input_tokens": 0,
        "cache_creation_input_tokens": 0,
    }
    message = {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": request.body["model"],
        "content": [],
        "stop_reason": None,
        "usage": usage,
    }
    yield {"type": "message_start", "message": message}
    blocks: list[tuple[Json, list[Json]]] = (
        [({"type": "text", "text": ""}, [{"type": "text_delta", "text": t} for t in reply.text])] if reply.text else []
    )
    for name, arguments in reply.calls:
        call = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": {}}
        blocks.append((call, [{"type": "input_json_delta", "partial_json": json.dumps(arguments)}]))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10 + len(reply.text)}}
    yield {"type": "message_stop"}


def responses_events(request: Request, reply: Reply) -> Iterator[Json]:
    response: Json = {"id": f"resp_{next(_ids)}", "object": "response", "model": request.body["model"], "output": []}
    yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
    items: list[Json] = []
    if reply.text:
        content = [{"type": "output_text", "text": "".join(reply.text), "annotations": []}]
        items.append({"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": content})
    for name, arguments in reply.calls:
        n = next(_ids)
        items.append(
            {
                "type": "function_call",
                "id": f"fc_{n}",
                "call_id": f"call_{n}",
                "name": name,
                "arguments": json.dumps(arguments),
            }
        )
    for index, item in enumerate(items):
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "content": []}}
            yield from (
                {"type": "response.output_text.delta", **place, "content_index": 0, "delta": t} for t in reply.text
            )
        else:
            yield {"type": "response.output_item.added", "output_index": index, "item": {**item, "arguments": ""}}
            yield {"type": "response.function_call_arguments.delta", **place, "delta": item["arguments"]}
        yield {"type": "response.output_item.done", "output_index": index, "item": {**item, "status": "completed"}}
    tokens = request.size // 4
    usage = {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": tokens + 10,
    }
    yield {
        "type": "response.completed",
        "response": {**response, "status": "completed", "output": items, "usage": usage},
    }


class Model(ThreadingHTTPServer):
    """Requests that offer a shell tool go to `script`; others (titles, summaries) go to `side`."""

    request_queue_size = 256

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.script: Callable[[Request], Reply] = lambda _: Reply(["done"])
        self.side: Callable[[Request], Reply] = lambda _: Reply(["A short title"])
        self.requests: list[Request] = []
        self.refused: list[str] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: Any) -> None:
        """Agents are killed mid-request on purpose, so a broken connection is no news."""

    def answer(self, request: Request) -> Reply:
        if unanswered := request.unanswered_calls():
            self.refused.append(f"tool calls and results do not pair up: {sorted(unanswered)}")
            return Reply(status=400, error=self.refused[-1])
        if not any(name in request.tools for name in SHELL_TOOLS):
            return self.side(request)
        self.requests.append(request)
        return self.script(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._send(404, "application/json", b"{}")

    def do_POST(self) -> None:
        raw = self._read_body()
        arrived = time.perf_counter()
        events = {"messages": anthropic_events, "responses": responses_events}.get(
            self.path.split("?")[0].rsplit("/", 1)[-1]
        )
        if events is None:
            return self.do_GET()
        request = Request(json.loads(raw), len(raw), arrived)
        reply = self.server.answer(request)
        if reply.status != 200:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": reply.error}}
            return self._send(reply.status, "application/json", json.dumps(error).encode())
        stream = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(request, reply)).encode()
        request.answered = time.perf_counter()
        self._send(200, "text/event-stream", stream)

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _send(self, status: int, kind: str, body: bytes) -> None:
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)
