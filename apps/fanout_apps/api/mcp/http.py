"""MCP at /mcp. It keeps no sessions, so any web process can answer any request."""

import asyncio
from functools import cache, partial
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.types import Receive, Scope, Send

from fanout_apps.api.mcp.progress import Call
from fanout_apps.api.mcp.server import Context, build_server
from fanout_apps.api.policies import traced
from fanout_apps.api.replies import public_error, serialize
from fanout_apps.api.waiting import in_thread, long_poll
from fanout_apps.fanouts.answers import Watch, serving
from fanout_apps.fanouts.operations import invoke
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts.base import Operation, Request
from fanout_platform.data import payloads

# Otherwise the SDK would cut a waiting tool's stream at shutdown, before `long_poll` answers.
AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]


class Endpoint:
    """The SDK's manager, which runs from the first request until the event loop ends."""

    def __init__(self) -> None:
        # `McpView` has checked the Origin and the key.
        self.manager = StreamableHTTPSessionManager(
            build_server(_call_for, serialize),
            stateless=True,
            max_request_body_size=payloads.MAX_REQUEST_BYTES,
        )
        self.ready = asyncio.Event()
        self.running = asyncio.create_task(self._run())

    async def _run(self) -> None:
        async with self.manager.run():
            self.ready.set()
            await asyncio.Future()


_endpoint = cache(Endpoint)


async def application(scope: Scope, receive: Receive, send: Send) -> None:
    """An ASGI application, which expects the `Caller` in the scope."""
    endpoint = _endpoint()
    await endpoint.ready.wait()
    await endpoint.manager.handle_request(scope, receive, send)


def _call_for(context: Context) -> Call:
    request: Any = context.request
    meta: Any = context.meta or {}
    return partial(_call, traced(request.scope["caller"], str(meta.get("traceparent"))))


async def _call(caller: Caller, operation: Operation[Any], request: Request) -> Any:
    try:
        answer = await in_thread(serving, invoke, caller, operation, request)
        return await long_poll(caller, answer) if isinstance(answer, Watch) else answer
    except Exception as error:
        raise public_error(error) from None
