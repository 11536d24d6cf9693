"""`fanout worker --tools`, on a published MCP server and on one that fails. They share a worker."""

import asyncio
import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from fanout_apps.fanouts.models import Capability, Throttle
from fanout_platform import FanoutError
from tests.agents.sharing import database, tenant  # noqa: F401 (fixtures)
from tests.api.calls import mcp_over_http, tasks, use
from tests.support.processes import FANOUT, Processes, is_gone
from tests.support.waiting import eventually

FRAGILE = str(Path(__file__).with_name("fragile_server.py"))
FILESYSTEM = str(Path(__file__).parents[1] / "node/node_modules/.bin/mcp-server-filesystem")
TOKEN = "tok-0123456789abcdef"


@pytest.fixture(scope="module", autouse=True)
def shared(database, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("tools")
    fragile = {"command": "python", "args": ["-S", FRAGILE], "env": {"SERVICE_TOKEN": TOKEN}}
    servers = {
        "files": {"command": FILESYSTEM, "args": [str(folder)]},
        "fragile": fragile | {"fanout": {"read_only": ["put"]}},
        "hasty": fragile | {"fanout": {"timeout": 2, "tools": ["write"]}},
    }
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    processes = Processes(folder, dict(os.environ))
    worker = processes.start(FANOUT, "worker", "--processes=1", "--tools", folder / "mcp.json")
    try:
        eventually(lambda: worker.poll() or "is ready" in worker.log.read_text(), timeout=60)
        assert worker.poll() is None
        yield processes
    finally:
        processes.close()


@pytest.fixture
def calls(shared):
    (path := shared.folder / "calls").write_text("")
    return lambda: path.read_text().splitlines()


@pytest.fixture
def run(client):
    def each(tool, *orders):
        started = client.map(tool, [{"do": order} for order in orders])
        client.wait(started.fanout_id)
        return list(client.results(started.fanout_id))

    return each


def program_of(run, tool):
    return psutil.Process(run(tool, "pid")[0].output["data"]["pid"])


def test_an_mcp_client_fans_out_a_published_servers_tool(shared, api_key):
    paths = [shared.folder / f"{n}.txt" for n in range(100)]
    for path in paths:
        path.write_text(f"This is {path.stem}.")
    inputs = [{"path": str(path)} for path in paths]

    async def conversation():
        async with mcp_over_http(shared.server().url, api_key) as host:
            job = {"tasks": tasks(*inputs, capability="files.read_text_file"), "waitSeconds": 50}
            return await use(host, "agent_subagent_dispatch", idempotencyKey="files", **job)

    summaries = [child["summary"] for child in asyncio.run(conversation())["children"]]
    assert summaries == [f"This is {n}." for n in range(100)]


def test_the_catalog_has_each_tool_with_its_schema(client):
    rows = Capability.objects.filter(name__regex=r"^(fragile|hasty)\.")
    assert set(rows.values_list("name", "max_attempts", "read_only")) == {
        ("fragile.write", 1, False),
        ("fragile.put", 3, True),
        ("fragile.peek", 3, False),  # only the operator gives a tool to agents
        ("fragile.odd_one", 1, False),
        ("hasty.write", 1, False),
    }
    [entry] = [each for each in client.capabilities().capabilities if each.name == "fragile.write"]
    assert (entry.description, entry.input_schema["required"]) == ("Change something.", ["do"])
    with pytest.raises(FanoutError, match=r"input\.do does not fit fragile\.write"):
        client.map("fragile.write", [{"do": 1}])


def test_outputs_and_refusals(run, calls):
    plain, drawn, refused, garbled = run("fragile.peek", "it", "draw", "refuse", "\ud800")
    assert plain.output == {"text": "did it"}
    assert drawn.output["attachments"][0]["data"] == "AAAA"
    assert (refused.error_reason, refused.attempts) == ("*** was refused", 1)
    assert garbled.error_reason.startswith("invalid_input")
    assert len(calls()) == 3


def test_a_call_that_kills_its_server_is_not_repeated_and_loses_no_other(run, calls):
    orders = ["die" if n == 5 else str(n) for n in range(30)]
    runs = run("fragile.write", *orders)
    assert sorted(calls()) == sorted(f"write {order}" for order in orders)
    [failed] = [each for each in runs if each.status != "completed"]
    assert failed.index == 5
    assert "may have had its effect" in failed.error_reason


def test_a_call_that_is_safe_to_repeat_is_repeated(run, calls):
    [healed] = run("fragile.peek", "die once")
    assert (healed.output["text"], calls()) == ("did die once", ["peek die once"] * 2)


def test_a_server_that_hangs_is_replaced_at_the_timeout(run, calls):
    before = program_of(run, "hasty.write")
    hung, *others = run("hasty.write", "hang", *"abc")
    assert "no answer within 2 s" in hung.error_reason
    assert [each.output["text"] for each in others] == ["did a", "did b", "did c"]
    assert calls().count("write hang") == 1
    eventually(lambda: is_gone(before))


def test_a_server_that_hangs_in_a_cancelled_call_is_replaced(run, client, calls):
    started = client.map("fragile.write", [{"do": "hang"}])
    eventually(calls)
    client.cancel(started.fanout_id)
    assert run("fragile.write", "on")[0].output["text"] == "did on"


def test_calls_wait_for_a_server_that_cannot_start(shared, run, client, calls):
    program = program_of(run, "fragile.write")
    (broken := shared.folder / "broken").touch()
    program.send_signal(signal.SIGKILL)
    started = client.map("fragile.write", [{"do": str(n)} for n in range(20)])
    eventually(lambda: Throttle.objects.get(key="tools fragile").hold_until)
    broken.unlink()
    assert client.wait(started.fanout_id).completed_children == 20
    assert len(calls()) == 21
