"""The MCP servers that a specialist is granted, as its tools."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from mcp import MCPError

from fanout_apps.agents.tools.tool import Tool, ToolError, ToolRefusal
from fanout_platform.errors import FanoutError
from fanout_platform.tools.results import result_text
from fanout_platform.tools.session import Session, target_of
from fanout_platform.workloads import Specialist, Workload

CALL_SECONDS = 300  # from the call, or from its last report of progress
LONGEST_CALL_SECONDS = 3600


@asynccontextmanager
async def server_tools(workload: Workload, specialist: Specialist) -> AsyncIterator[list[Tool]]:
    async with AsyncExitStack() as stack:
        tools = []
        for grant in specialist.mcp:
            session = Session(target_of(workload.server(grant.server), workload.folder))
            stack.push_async_callback(session.aclose)
            offered = await tools_of(session)
            if missing := set(grant.tools or ()) - {tool.name for tool in offered}:
                raise FanoutError(
                    "invalid_workload",
                    f"{specialist.name} is granted {min(missing)!r}, "
                    f"which the server {grant.server!r} does not have.",
                )
            tools += [t for t in offered if workload.may_use(specialist, grant.server, t.name)]
        yield tools


async def tools_of(session: Session) -> list[Tool]:
    name = session.target.name
    return [
        Tool(t.name, t.description or "", t.input_schema, partial(_call, session, t.name), name)
        for t in await session.tools()
    ]


async def _call(session: Session, name: str, arguments: dict[str, Any], key: str) -> str:
    try:
        result = await session.call(name, arguments, LONGEST_CALL_SECONDS, silence=CALL_SECONDS)
    except MCPError as error:
        raise ToolError(error.message) from None
    if result.is_error:
        raise ToolRefusal(result_text(result))
    return result_text(result)
