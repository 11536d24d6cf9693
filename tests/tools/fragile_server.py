"""An MCP server on standard input and output that takes one request at a time, and can fail.

It is written without the SDK, so that it starts at once. Each call leaves a line in ./calls.
"""

import json
import os
import sys
import time
from pathlib import Path

ORDER = {"type": "object", "properties": {"do": {"type": "string"}}, "required": ["do"]}
TOOLS = [
    {"name": "write", "description": "Change something.", "inputSchema": ORDER},
    {"name": "put", "inputSchema": ORDER, "annotations": {"idempotentHint": True}},
    {"name": "peek", "inputSchema": ORDER, "annotations": {"readOnlyHint": True}},
    {
        "name": "odd one",
        "inputSchema": {"type": "object", "properties": {"do": {"$ref": "#/nowhere"}}},
    },
]


def call(name, do):
    with Path("calls").open("a") as calls:
        calls.write(f"{name} {do}\n")
    if do == "die" or (do == "die once" and Path("calls").read_text().count(do) == 1):
        os._exit(1)
    if do == "hang":
        time.sleep(600)
    if do == "refuse":
        text = f"{os.environ['SERVICE_TOKEN']} was refused"
        return {"content": [{"type": "text", "text": text}], "isError": True}
    time.sleep(0.01)
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    content = [{"type": "text", "text": f"did {do}"}, *[image] * (do == "draw")]
    data = {"structuredContent": {"pid": os.getpid()}} if do == "pid" else {}
    return {"content": content} | data


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "fragile", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params["arguments"]["do"])}
    return {"error": {"code": -32601, "message": "Method not found"}}


if Path("broken").exists():
    sys.exit("It cannot start.")
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        reply = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
