"""Nothing that needs an approval starts without it, whatever is deployed or retried."""

import pytest

from fanout_apps.fanouts.models import Capability, Fanout
from fanout_apps.fanouts.transitions.sweep import sweep
from tests.support.by_hand import HandWorker
from tests.support.processes import kill
from tests.support.waiting import eventually

SOURCE = """
from fanout_platform import capability
from tests.engine.journal import Journal

@capability("{name}"{options})
{keyword} pay(task: dict):
    Journal(task["journal"]).note("paid")
"""
STRICT = ", requires_approval=True, max_attempts=1, concurrency=1"


@pytest.fixture
def deploy(processes, tmp_path):
    def start(name, options="", keyword="def"):
        source = tmp_path / f"version_{len(processes.started)}.py"
        source.write_text(SOURCE.format(name=name, options=options, keyword=keyword))
        return processes.worker(source)

    return start


def test_an_old_host_that_replaces_a_process_leaves_the_catalog_alone(deploy):
    old = deploy("pay.respawned")
    deploy("pay.respawned", STRICT)
    kill(old.children())
    eventually(lambda: old.log.read_text().count("is ready") == 2, timeout=60)
    row = Capability.objects.get(name="pay.respawned")
    assert (row.requires_approval, row.max_attempts, row.throttle.concurrency) == (True, 1, 1)


@pytest.mark.parametrize("keyword", ["def", "async def"])
@pytest.mark.both_stores("async")
def test_runs_queued_before_a_deploy_need_the_new_codes_approval(client, deploy, journal, keyword):
    name = f"pay.queued_{len(keyword)}"
    old = deploy(name)
    old.terminate()
    old.wait(60)
    started = client.dispatch(journal.tasks(name, 2))
    deploy(name, STRICT, keyword)
    eventually(lambda: len(client.approvals.list()) == 2 or journal.noted("paid"), timeout=60)
    assert journal.noted("paid") == []
    second, first = client.approvals.list()
    assert first.proposal == journal.tasks(name)[0]
    client.approve(first.approval_id)
    client.reject(second.approval_id)
    done = client.wait(started.fanout_id, timeout=60)
    assert [child.status for child in done.children] == ["completed", "failed"]
    assert len(journal.noted("paid")) == 1


@pytest.mark.parametrize("decision", ["approve", "reject"])
def test_nothing_below_a_retried_gate_starts_before_the_decision(client, catalog, decision):
    hand = HandWorker(catalog.values())
    Capability.objects.filter(name="test.sleep").update(requires_approval=True)
    root = client.map("test.sleep", [0]).fanout_id
    client.approve(client.approvals.list()[0].approval_id)
    [gated] = hand.claim()
    hand.dispatch(gated, 1)
    [middle] = hand.claim()
    hand.dispatch(middle, 2)
    heard = hand.lanes()
    client.cancel(root)
    assert client.retry(root).retried == 4
    assert hand.claim() == hand.claim(lanes=heard) == []
    reasons = client.explain(root).reasons
    assert {each.code for each in reasons} == {"awaiting_approval"}
    getattr(client, decision)(client.approvals.list()[0].approval_id)
    claimed = hand.claim()
    assert len(claimed) == (4 if decision == "approve" else 0)
    hand.complete(claimed)
    sweep()
    assert all(node.finished for node in client.tree(root))


def test_a_nested_timeout_counts_from_the_decision_above_it(client, catalog):
    hand = HandWorker(catalog.values())
    Capability.objects.filter(name="test.sleep").update(requires_approval=True)
    root = client.map("test.sleep", [0]).fanout_id
    client.approve(client.approvals.list()[0].approval_id)
    [gated] = hand.claim()
    hand.dispatch(gated, 1, timeout_seconds=600)
    [middle] = hand.claim()
    hand.dispatch(middle, 1)
    client.cancel(root)
    client.retry(root)
    below = Fanout.all_tenants.filter(root__uuid=root[4:], depth__gt=1)
    assert [each.deadline for each in below.all()] == [None, None]
    decided = client.approve(client.approvals.list()[0].approval_id).decided_at
    assert [round((each.deadline - decided).total_seconds(), -1) for each in below] == [600, 600]
