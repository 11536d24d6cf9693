"""The example worker, which knows only what docs/worker-protocol.md says."""

from pathlib import Path

import pytest

from fanout_apps.fanouts.models import Run, Worker
from fanout_platform import FanoutError, admin
from tests.support.waiting import eventually

WORKER = Path(__file__).parents[2] / "examples/node_worker/worker.mjs"


def test_it_does_all_that_a_run_can_ask_for(processes, server, client, tenant):
    key = admin.create_key(tenant.name, "worker").key
    node = processes.start("node", WORKER, server.url, FANOUT_API_KEY=key)
    eventually(lambda: "is ready" in node.log.read_text(), timeout=60)
    with pytest.raises(FanoutError, match="invalid_input"):
        client.map("node.shout", [1])
    # From the first job on, runs' keys are too large for a JavaScript number.
    assert {each.output for each in client.imap("node.shout", ["a", "b"])} == {"A", "B"}
    assert Run.all_tenants.filter(id__gt=2**53).exists()
    naps, cancelled = client.map("node.nap", [600]), client.map("node.nap", [600])
    eventually(lambda: client.status(cancelled).status == "running")
    client.cancel(cancelled)

    done = client.map("node.shout", [*map("é{}".format, range(50)), ""], wait_seconds=60)
    *shouted, silent = client.results(done.fanout_id)
    assert [run.output for run in shouted] == [f"É{n}" for n in range(50)]
    assert silent.error_reason == "RangeError: There is nothing to shout."

    [run] = client.results((started := client.map("node.announce", ["hear ye"])).fanout_id)
    eventually(lambda: [r.code for r in client.explain(started).reasons] == ["awaiting_signal"])
    client.signal(run.run_id, "signature", "Ada")
    assert client.wait(started, timeout=60).cost_usd == 0.01
    assert client.result(run.run_id).output == "HEAR YE, says Ada"
    assert [line.text for line in client.logs(run.run_id)] == ["Splitting “hear ye”"]

    [timed_out] = client.wait(naps, timeout=60).children
    assert timed_out.error_reason == "lease expired after 2 attempts: it timed out after 1 s"
    eventually(lambda: not Run.all_tenants.filter(stopping=True).exists())
    node.terminate()
    assert node.wait(60) == 0
    assert not Worker.live.exists()
