"""JSON-RPC with a runner, in both directions."""

import asyncio
import inspect
import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._structured import schema_refusal
from ._tasks import Tasks, fail, fulfil
from ._wire import (
    RPC_CANCELLED,
    RPC_INTERNAL_ERROR,
    RPC_INVALID_PARAMS,
    RPC_METHOD_NOT_FOUND,
    RPC_REFUSED,
    encode,
    message_issues,
)
from .errors import CinnabarError, CinnabarRefusal, CinnabarWireError


@dataclass
class RequestContext:
    """One request from the runner.

    When the answer is no longer wanted, `cancelled` is set, often with a `reason`, and then an async handler that is
    still running is cancelled.
    """

    id: int
    cancelled: asyncio.Event
    reason: str | None = None


HostHandler: TypeAlias = Callable[[Any, RequestContext], Any]


class Peer:
    def __init__(
        self,
        write: Callable[[bytes], None],
        handlers: Mapping[str, HostHandler],
        on_notification: Callable[[str, Any, str], None],
        tasks: Tasks,
    ) -> None:
        self._write = write
        self._handlers = handlers
        self._on_notification = on_notification
        self._tasks = tasks
        self._ids = itertools.count(1)
        self._asked: dict[int, tuple[str, asyncio.Future[Any]]] = {}
        self._serving: dict[int, tuple[RequestContext, asyncio.Task[None]]] = {}
        self._ended: Exception | None = None

    def notify(self, method: str, params: Any) -> None:
        if self._ended:
            raise self._ended
        self._send(method=method, params=params)

    async def request(self, method: str, params: Any, timeout: float | None) -> Any:
        if self._ended:
            raise self._ended
        id, reply = next(self._ids), asyncio.get_running_loop().create_future()
        self._send(id=id, method=method, params=params)
        self._asked[id] = method, reply
        try:
            async with asyncio.timeout(timeout):
                return await reply
        except TimeoutError:
            self._send(method="$/cancel_request", params={"request_id": id, "reason": "timeout"})
            raise CinnabarError(f"{method}: no answer within {timeout:g} seconds") from None
        finally:
            del self._asked[id]

    def end(self, error: Exception) -> None:
        self._ended = error
        for _, reply in self._asked.values():
            fail(reply, error)

    def cancel_handlers(self) -> None:
        for id in list(self._serving):
            self._cancel(id, "the runner ended")

    def receive(self, line: str) -> None:
        try:
            message = json.loads(line)
        except ValueError:
            raise CinnabarWireError(line, "not_json") from None
        match message:
            case {"jsonrpc": "2.0", "method": str(method), "id": int(id)}:
                context = RequestContext(id, asyncio.Event())
                self._serving[id] = context, self._tasks.spawn(self._serve(method, message.get("params", {}), context))
            case {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"request_id": int(id)} as params}:
                if id in self._serving:
                    self._cancel(id, params.get("reason"))
            case {"jsonrpc": "2.0", "method": str(method)}:
                self._on_notification(method, message.get("params"), line)
            case {"jsonrpc": "2.0", "id": int(id), "result": result}:
                if id in self._asked:
                    method, reply = self._asked[id]
                    if issues := message_issues(method, "result", result):
                        fail(reply, CinnabarWireError(line, "invalid", issues=issues))
                    fulfil(reply, result)
            case {"jsonrpc": "2.0", "id": int() | None as id, "error": {"code": int(), "message": str()} as error}:
                if id in self._asked:
                    fail(self._asked[id][1], _exception_for(error))
            case _:
                raise CinnabarWireError(line, "not_json_rpc")

    def _send(self, **message: Any) -> None:
        self._write(encode({"jsonrpc": "2.0", **message}))

    async def _serve(self, method: str, params: Any, context: RequestContext) -> None:
        try:
            self._reply(context.id, await self._answer(method, params, context))
        except Exception as error:
            self._reply(context.id, _error(RPC_INTERNAL_ERROR, str(error) or type(error).__name__))

    def _reply(self, id: int, body: dict[str, Any]) -> None:
        """A request gets one reply, even when its cancellation and its handler's answer cross."""
        if id in self._serving:
            self._send(id=id, **body)
            del self._serving[id]

    def _cancel(self, id: int, reason: str | None) -> None:
        context, task = self._serving[id]
        self._reply(id, _error(RPC_CANCELLED, "cancelled"))
        context.reason = reason
        context.cancelled.set()
        # Not at once, so that a handler that waits on the event sees it first.
        task.get_loop().call_soon(task.cancel)

    async def _answer(self, method: str, params: Any, context: RequestContext) -> dict[str, Any]:
        if method not in self._handlers:
            return _error(RPC_METHOD_NOT_FOUND, f"this host has no handler for {method}")
        if issues := message_issues(method, "params", params):
            return _error(RPC_INVALID_PARAMS, "; ".join(map(str, issues)))
        result = self._handlers[method](params, context)
        if inspect.isawaitable(result):
            result = await result
        result = {} if result is None else result
        if issues := message_issues(method, "result", result):
            return _error(RPC_INTERNAL_ERROR, f"the host's answer is malformed: {'; '.join(map(str, issues))}")
        return {"result": result}


def _error(code: int, message: str) -> dict[str, Any]:
    return {"error": {"code": code, "message": message}}


def _exception_for(error: Mapping[str, Any]) -> CinnabarError:
    if error["code"] == RPC_REFUSED:
        return CinnabarRefusal(None, rpc=error)
    return schema_refusal(error) or CinnabarError(error["message"], code=error["code"], data=error.get("data"))
