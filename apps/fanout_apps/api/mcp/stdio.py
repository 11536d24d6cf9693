"""MCP on standard input and output, through a client of either kind."""

import asyncio
import signal

from mcp.server.stdio import stdio_server

from fanout_apps.api.mcp.server import build_server
from fanout_platform.client import AsyncClient

RETRY_SECONDS = 5  # with the longest wait, still within a host's patience


def serve_stdio(client: AsyncClient) -> None:
    """Serve until the host closes standard input."""
    client.retry_seconds = RETRY_SECONDS
    # Python would wait for the thread that reads the input, and there is nothing to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    asyncio.run(_serve(client))


async def _serve(client: AsyncClient) -> None:
    server = build_server(lambda context: client.call)
    async with client, stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())
