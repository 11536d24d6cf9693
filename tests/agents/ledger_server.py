"""An MCP server whose calls leave a line in a file. Give it a port to serve HTTP with a token."""

import os
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

CALLS = Path(sys.argv[1])
server = MCPServer("ledger", log_level="WARNING")


def leave(line):
    with CALLS.open("a") as file:
        file.write(f"{line}\n")


@server.tool()
def peek(topic: str) -> str:
    """Look something up."""
    leave(f"peek {topic}")
    return f"secret-of-{topic}"


@server.tool()
def write(line: str) -> str:
    """Change something."""
    leave(f"write {line}")
    if line == "refused":
        raise ToolError("the ledger is closed")
    if line == "fatal":
        os._exit(1)
    if line == "slow":
        time.sleep(600)
    return f"wrote {line}"


async def guarded(scope, receive, send):
    allowed = scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
    await (app if allowed else Response(status_code=401))(scope, receive, send)


if sys.argv[2:]:
    app = server.streamable_http_app()
    uvicorn.run(guarded, host="127.0.0.1", port=int(sys.argv[2]), access_log=False)
else:
    server.run()
