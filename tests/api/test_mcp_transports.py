"""What the protocol asks of a server's transports, message by message."""

import asyncio
import json
import os
import subprocess

import pytest
import uvicorn

from fanout_apps.api.gateway import application
from fanout_apps.api.waiting import open_waits
from fanout_platform.local.sockets import listen
from tests.api.calls import mcp_over_http, problem, tasks
from tests.support.processes import FANOUT

AGGREGATE = "agent_subagent_aggregate"


def ping(http, **headers):
    accept = {"Accept": "application/json, text/event-stream"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    return http.post("/mcp", json=message, headers=accept | headers)


@pytest.mark.parametrize(
    "origin", ["https://other.example", "http://localhost.other.example", "null", "http://["]
)
def test_a_foreign_origin_is_forbidden_with_or_without_a_key(http, origin):
    assert "FANOUT_ALLOWED_HOSTS" in problem(ping(http, Origin=origin), 403, "foreign_origin")
    problem(ping(http, Origin=origin, Authorization=""), 403, "foreign_origin")


def test_an_allowed_host_is_an_allowed_origin(http):
    for origin in ("http://localhost:6274", "http://127.0.0.1", "http://[::1]:8000"):
        assert ping(http, Origin=origin).status_code == 200


def test_a_cancelled_call_over_http_stops_waiting_and_leaves_the_work(client, catalog, api_key):
    asked = {"fanoutId": client.dispatch(tasks(1)).fanout_id, "waitSeconds": 50}

    async def until(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.02)

    async def session(listener):
        server = uvicorn.Server(uvicorn.Config(application, lifespan="off", log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for mode in ("auto", "legacy"):
            async with mcp_over_http(url, api_key, mode=mode) as host:
                waiting = asyncio.create_task(host.call_tool(AGGREGATE, asked))
                await until(lambda: open_waits.open)
                waiting.cancel()
                if mode == "auto":  # with a handshake and no session, only the disconnect tells
                    await until(lambda: not open_waits.open)
            await until(lambda: not open_waits.open)
        server.should_exit = True
        await serving

    with listen("127.0.0.1", 0) as listener:
        asyncio.run(session(listener))
    assert client.status(asked["fanoutId"]).status == "pending"


def test_a_cancelled_call_over_stdio_is_never_answered(server, api_key, client, catalog):
    fanout_id = client.dispatch(tasks(1)).fanout_id
    environment = os.environ | {"FANOUT_URL": server.url, "FANOUT_API_KEY": api_key}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([FANOUT, "mcp"], env=environment, **pipes) as command:
        heard = map(json.loads, command.stdout)

        def say(method, params, **more):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
            print(json.dumps(message), file=command.stdin, flush=True)

        def wait(number):
            arguments = {"fanoutId": fanout_id, "waitSeconds": 50}
            call = {"name": AGGREGATE, "arguments": arguments, "_meta": {"progressToken": number}}
            say("tools/call", call, id=number)

        host = {"capabilities": {}, "clientInfo": {"name": "host", "version": "1"}}
        say("initialize", {"protocolVersion": "2025-11-25", **host}, id="hello")
        next(heard)
        say("notifications/initialized", {})
        wait(0)
        assert next(heard)["params"]["progressToken"] == 0
        say("notifications/cancelled", {"requestId": 0})
        wait(1)
        while next(heard)["params"]["progressToken"] != 1:
            pass
        assert client.status(fanout_id).status == "pending"
        client.cancel(fanout_id)
        assert next(each for each in heard if "id" in each)["id"] == 1
        command.stdin.close()
        assert list(heard) == []
