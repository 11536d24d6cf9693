import asyncio
import json
import os
import signal
from pathlib import Path

from fanout_platform.tools import keeper
from fanout_platform.tools.keeper import Keeper
from fanout_platform.tools.mcp_json import read_files
from fanout_platform.tools.results import result_text
from fanout_platform.tools.session import Program
from tests.agents.test_tool_servers import ledger  # noqa: F401 (a fixture)

FRAGILE = str(Path(__file__).with_name("fragile_server.py"))


def test_a_server_that_froze_while_idle_is_replaced_and_no_call_is_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "PROBE_SECONDS", 0.3)

    async def conversation():
        kept = Keeper(Program("fragile", "python", ["-S", FRAGILE], {}, tmp_path), 60)
        pid = (await kept.call("write", {"do": "pid"})).structured_content["pid"]
        os.kill(pid, signal.SIGSTOP)
        try:
            return result_text(await kept.call("write", {"do": "on"}))
        finally:
            os.kill(pid, signal.SIGKILL)

    assert asyncio.run(conversation()) == "did on"


def test_a_server_at_an_address_takes_calls_at_once_and_outlives_a_lost_one(ledger, tmp_path):  # noqa: F811
    entry = {"type": "http", "url": ledger.url, "headers": {"Authorization": "Bearer sesame"}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"ledger": entry}}))

    async def conversation():
        kept = Keeper(read_files([file])[0].target, 60)
        slow = [kept.call("work", {"seconds": 60, "reporting": False}) for _ in range(3)]
        slow = list(map(asyncio.create_task, slow))
        while ledger.calls.read_text().count("working") < 3:
            await asyncio.sleep(0.02)
        slow[0].cancel()
        await asyncio.wait(slow[:1])
        answer = result_text(await kept.call("peek", {"topic": "a"}))
        return answer, [each.done() for each in slow]

    ledger.calls.write_text("")
    assert asyncio.run(conversation()) == ("secret-of-a", [True, False, False])
