"""The tools on the official SDK, over any way of calling an operation."""

import asyncio
import signal
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from fanout_apps.api.mcp import tasks
from fanout_apps.api.mcp.json_text import decode_inputs
from fanout_apps.api.mcp.progress import Call, call_with_progress
from fanout_apps.api.mcp.tools import TOOLS, definition, request_from
from fanout_platform.client import AsyncClient
from fanout_platform.contracts.base import Operation, Reply, Request
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError, NotFound

INSTRUCTIONS = (
    "Fanout runs many tasks in parallel, durably, and keeps their outputs out of your context. "
    "See agent_capability_list for what can run. Dispatch with waitSeconds, work from the "
    "summaries, and fetch a child only when its summary is not enough."
)
RETRY_SECONDS = 5  # with the longest wait, still within a host's patience

Context = ServerRequestContext[Any, Any]
Serialize = Callable[[Operation[Any], Request, Reply], str]


def build_server(
    call_for: Callable[[Context], Call],
    serialize: Serialize = lambda operation, request, reply: payloads.dumps(reply.wire()),
) -> Server[Any]:
    def result_of(
        operation: Operation[Any], request: Request, reply: Reply
    ) -> types.CallToolResult:
        return _result(serialize(operation, request, reply), is_error=False)

    async def call_tool(context: Context, params: types.CallToolRequestParams) -> Any:
        try:
            call = call_for(context)
            operation, request = await _parse(call, params)
            if tasks.is_wanted(context, operation, request):
                request = request.model_copy(update={"wait_seconds": 0})
                if not (reply := await call(operation, request)).finished:
                    return await tasks.create(call, request, reply)
            elif getattr(request, "wait_seconds", 0) and "progress_token" in (context.meta or {}):
                report = context.session.report_progress
                reply = await call_with_progress(call, operation, request, report)
            else:
                reply = await call(operation, request)
            return result_of(operation, request, reply)
        except FanoutError as error:
            return _result(str(error).encode(errors="backslashreplace").decode(), is_error=True)

    server = Server(
        "fanout",
        version=version("fanout-platform"),
        instructions=INSTRUCTIONS,
        on_list_tools=_list_tools,
        on_call_tool=call_tool,
        # No argument travels in a header, so the SDK need not list the tools on every call.
        get_tool_input_schema=lambda name: None,
    )
    tasks.serve(server, call_for, result_of)
    return server


def serve_stdio(client: AsyncClient) -> None:
    """Serve on standard input and output, through a client, until the host closes the input."""
    client.retry_seconds = RETRY_SECONDS
    # Python would wait for the thread that reads the input, and there is nothing to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(client))


async def _serve(client: AsyncClient) -> None:
    server = build_server(lambda context: client.call)
    async with client, stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


async def _list_tools(context: Context, params: object) -> types.ListToolsResult:
    return types.ListToolsResult(tools=[types.Tool(**definition(name)) for name in TOOLS])


async def _parse(call: Call, params: types.CallToolRequestParams) -> tuple[Operation[Any], Request]:
    if not (operation := TOOLS.get(params.name)):
        detail = f"There is no tool {clip(params.name, 80)!r}. The tools are {', '.join(TOOLS)}."
        raise NotFound("unknown_tool", detail)
    request = request_from(operation, params.arguments or {})
    await decode_inputs(request, call)
    return operation, request


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    """Text alone: a host would show the model a structured copy as well."""
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
