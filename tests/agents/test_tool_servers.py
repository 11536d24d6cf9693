"""Fanout as the client of a real MCP server."""

import asyncio
import base64
import os
import sys
from contextlib import aclosing
from pathlib import Path
from types import SimpleNamespace

import pytest

from fanout_apps.agents.tools import servers
from fanout_apps.agents.tools.tool import ToolError, as_text
from fanout_platform.errors import Unavailable
from fanout_platform.tools.session import Session, target_of
from fanout_platform.workloads import HttpServer
from fanout_platform.workloads.servers import StdioServer
from tests.agents.conftest import LEDGER
from tests.support.processes import Processes, free_port
from tests.support.waiting import eventually

# "handshake" is the protocol before 2026-07-28, in which a notification cancels a call.
OVER_HTTP = ["http", "handshake"]


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("ledger"), free_port()
    started = Processes(folder, dict(os.environ))
    process = started.start(sys.executable, LEDGER, folder / "calls", port)
    eventually(lambda: "Uvicorn running" in process.log.read_text(), timeout=60)
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}/mcp", calls=folder / "calls")
    started.close()


@pytest.fixture
def use(ledger, monkeypatch):
    """Holds a conversation that gets a function to call the ledger's tools."""
    monkeypatch.setenv("LEDGER_TOKEN", "sesame")
    ledger.calls.write_text("")

    async def connected(conversation, way):
        server = HttpServer(name="ledger", url=f"{ledger.url}?{way}", bearer_env="LEDGER_TOKEN")
        if way == "stdio":
            arguments = (str(LEDGER), str(ledger.calls))
            server = StdioServer(name="ledger", command="python", args=arguments)
        async with aclosing(Session(target_of(server, Path()))) as session:
            tools = {tool.name: tool for tool in await servers.tools_of(session)}
            return await conversation(lambda name, **given: tools[name].call(given, "key"))

    return lambda conversation, way="http": asyncio.run(connected(conversation, way))


def text(value):
    return {"type": "text", "text": value}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "repo://acme/a.py", **fields}}


def encoded(content):
    return base64.b64encode(content).decode()


LINK = {"type": "resource_link", "uri": "repo://big", "name": "big.csv", "description": "Sales"}
PNG = encoded(b"\x89PNG\0")
SHOWN = {
    "a file": (
        {"content": [text("Downloaded"), resource(text="print(1)\n")]},
        "Downloaded\n[resource: repo://acme/a.py]\nprint(1)\n",
    ),
    "text sent as bytes": (
        {"content": [resource(blob=encoded("né".encode()), mimeType="application/json")]},
        "[resource: repo://acme/a.py, application/json]\nné",
    ),
    "bytes": (
        {"content": [resource(blob=PNG)]},
        "[resource: repo://acme/a.py, binary and not shown]",
    ),
    "an image": (
        {"content": [{"type": "image", "data": PNG, "mimeType": "image/png"}]},
        "[image: image/png, binary and not shown]",
    ),
    "a link": ({"content": [LINK]}, "[link: repo://big, big.csv, Sales]"),
    "data beside text": (
        {"content": [text("Found 1")], "structuredContent": {"rows": [7]}},
        'Found 1\n{"rows":[7]}',
    ),
    "data alone": ({"content": [], "structuredContent": {"a": 1}}, '{"a":1}'),
    "data and its copy": (
        {"content": [text('{"a": 1, "b": 2}')], "structuredContent": {"a": 1, "b": 2}},
        '{"a": 1, "b": 2}',
    ),
    "wrapped text": ({"content": [text("7")], "structuredContent": {"result": "7"}}, "7"),
    "a wrapped list": (
        {"content": [text("1"), text("2")], "structuredContent": {"result": [1, 2]}},
        "1\n2",
    ),
}


@pytest.mark.parametrize("case", SHOWN)
def test_a_model_gets_every_part_of_a_result_once(use, case):
    result, shown = SHOWN[case]
    assert as_text(use(lambda call: call("reply", result=result))) == shown


def test_a_refusal_keeps_its_data(use):
    result = {"content": [text("No")], "structuredContent": {"retry": False}, "isError": True}
    with pytest.raises(ToolError, match=r'No\n\{"retry":false\}'):
        use(lambda call: call("reply", result=result))


def test_a_result_of_megabytes_arrives(use):
    large = "x" * 2_000_000
    shown = use(lambda call: call("reply", result={"content": [text(large)]}), "handshake")
    assert len(shown) == len(large)


def test_a_local_servers_token_goes_to_no_proxy(use, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert use(lambda call: call("peek", topic="a")) == "secret-of-a"


@pytest.mark.parametrize("way", OVER_HTTP)
def test_progress_keeps_a_call_alive(use, way, monkeypatch):
    monkeypatch.setattr(servers, "CALL_SECONDS", 2)
    assert use(lambda call: call("work", seconds=2.5, reporting=True), way) == "done"


@pytest.mark.parametrize(
    ("limit", "reporting"), [("CALL_SECONDS", False), ("LONGEST_CALL_SECONDS", True)]
)
def test_a_call_that_takes_too_long_is_cancelled(use, ledger, limit, reporting, monkeypatch):
    async def conversation(call):
        monkeypatch.setattr(servers, limit, 1)
        await call("work", seconds=60, reporting=reporting)

    with pytest.raises(Unavailable, match="no answer"):
        use(conversation)
    eventually(lambda: "cancelled" in ledger.calls.read_text())


@pytest.mark.parametrize("way", [*OVER_HTTP, "stdio"])
def test_cancelling_an_agent_cancels_its_call(use, ledger, way):
    async def conversation(call):
        working = asyncio.create_task(call("work", seconds=60, reporting=False))
        while "working" not in ledger.calls.read_text():
            await asyncio.sleep(0.02)
        working.cancel()
        await working

    with pytest.raises(asyncio.CancelledError):
        use(conversation, way)
    eventually(lambda: "cancelled" in ledger.calls.read_text())
