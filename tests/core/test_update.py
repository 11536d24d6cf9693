"""Changing unfinished work."""

from datetime import timedelta

import pytest

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts.models import Capability, Event
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_platform import FanoutError, LimitExceeded
from fanout_platform.errors import Conflict
from fanout_platform.sdk.entries import Wait
from tests.core.trees import statuses
from tests.support.by_hand import indexes, run_of


def test_what_changed_is_in_an_event_and_in_the_audit_log(client, start):
    root = start(5, max_parallel=2, priority=1)
    for _ in range(2):
        status = client.update(root, max_parallel=3, priority=1, max_cost_usd=2.5)
    assert (status.max_parallel, status.priority, status.max_cost_usd) == (3, 1, 2.5)
    [event] = client.events(root)
    changes = {"maxParallel": {"from": 2, "to": 3}, "maxCostUsd": {"from": None, "to": 2.5}}
    assert event.kind == "agent.subagent.updated"
    assert event.data == {"actor": "local", "changes": changes}
    record = AuditRecord.objects.get()
    assert (record.actor, record.target) == ("local", root)
    assert record.outcome == "maxParallel: 2 → 3, maxCostUsd: none → 2.5"


def test_refusals_change_nothing(client, start, hand):
    root = start(1)
    nested = hand.dispatch(hand.claim()[0], 2)
    with pytest.raises(FanoutError, match="give what to change"):
        client.update(root)
    with pytest.raises(FanoutError, match=f"set it on {root}"):
        client.update(nested, priority=1, max_parallel=1)
    client.cancel(root)
    with pytest.raises(Conflict, match="has ended"):
        client.update(root, max_cost_usd=5)
    assert not Event.all_tenants.filter(kind="agent.subagent.updated").exists()


def test_max_parallel_is_lowered_and_raised(client, start, hand):
    root = start(10)
    running = hand.claim(4)
    client.cancel(root, run_ids=[run.run_id for run in client.results(root)][8:])
    client.update(root, max_parallel=2)
    for attempt in running[:1:-1]:
        hand.complete([attempt])
        assert hand.claim() == []
    hand.complete(running[:1])
    assert indexes(hand.claim()) == [4]
    client.update(root, max_parallel=4)
    assert indexes(hand.claim()) == [5, 6]
    assert client.update(root, max_parallel=100).max_parallel is None
    assert indexes(hand.claim()) == [7]


def test_runs_that_have_started_fill_a_lowered_window(client, hand, catalog):
    names = ["test.double"] * 2 + ["test.echo"] * 2
    root = client.dispatch([{"capabilityName": each, "input": 1} for each in names]).fanout_id
    echoes = [lane for lane in hand.lanes() if lane.capability_id == catalog["test.echo"]]
    running = hand.claim(lanes=echoes)
    client.update(root, max_parallel=2)
    assert hand.claim() == []
    hand.complete(running[:1])
    assert indexes(hand.claim()) == [0]


def test_runs_that_have_started_go_on_under_a_lowered_max_parallel(client, start, hand):
    root = start(5)
    started = hand.claim(4)
    for attempt in started:
        hand.park_on(attempt, hand.wait(attempt, Wait("word", None, place="1")))
    for most in (2, 1):
        client.update(root, max_parallel=most)
    for index in (3, 0, 2, 1):
        client.signal(run_of(started[index]).public_id, "word")
        woken = hand.claim()
        assert indexes(woken) == [index]
        hand.complete(woken)
    assert indexes(hand.claim()) == [4]


def test_a_priority_reaches_the_whole_tree_and_what_a_retry_reopens(client, start, hand):
    root = start(1, priority=-5)
    [parent] = hand.claim()
    hand.dispatch(parent, 1, "before")
    client.cancel(ended := hand.dispatch(parent, 1, "ended"))
    assert [lane.priority for lane in hand.lanes()] == [-5]
    client.update(root, priority=7)
    hand.dispatch(parent, 1, "after")
    client.retry(ended)
    assert [lane.priority for lane in hand.lanes()] == [7, 7, 7]


def test_a_timeout_counts_from_the_start_and_binds_all_below(client, start, hand):
    root = start(1, timeout_seconds=100)
    [parent] = hand.claim()
    free, own = hand.dispatch(parent, 1), hand.dispatch(parent, 1, "own", timeout_seconds=500)
    longer = client.update(root, timeout_seconds=1000)
    assert longer.deadline == longer.created_at + timedelta(seconds=1000)
    assert client.status(free).deadline == longer.deadline
    assert client.status(own).deadline == client.status(own).created_at + timedelta(seconds=500)
    assert client.update(own, timeout_seconds=5000).deadline == longer.deadline
    client.update(root, timeout_seconds=1e-6)
    assert statuses(client, root) == ["timed_out"] * 3
    retried = client.retry(root, timeout_seconds=60)
    later = client.update(root, timeout_seconds=90).deadline
    assert later - retried.deadline == timedelta(seconds=30)


def test_a_raised_budget_lets_a_tree_that_ran_out_go_on(client, start, hand):
    root = start(4, max_cost_usd=1, max_parallel=2)
    spender, broken = hand.claim()
    hand.dispatch(spender, 2)
    hand.fail([broken])
    hand.claim(1, lanes=[max(hand.lanes())])
    hand.spend(spender, 1)
    sweep()
    assert [node.failed_children for node in client.tree(root)] == [3, 1]
    heard = client.aggregate(root, since="start")
    assert client.update(root, max_cost_usd=0.5).failed_children == 3
    with pytest.raises(LimitExceeded):
        hand.dispatch(spender, 1, "more")
    assert client.update(root, max_cost_usd=2).failed_children == 1
    again = hand.claim()
    assert indexes(again) == [2, 1]
    hand.complete(again)
    [news] = client.aggregate(root, since=heard.next_since).children
    assert news.status == "completed"
    hand.dispatch(spender, 1, "more")


def test_a_raised_budget_queues_runs_that_a_retry_had_reopened(client, start, hand):
    root = start(2, max_cost_usd=1)
    hand.fail(hand.claim())
    client.retry(root)
    [spender] = hand.claim(1)
    hand.spend(spender, 1)
    sweep()
    assert client.status(root).failed_children == 1
    assert client.update(root, max_cost_usd=2).failed_children == 0
    assert indexes(hand.claim()) == [1]


def test_a_raised_budget_keeps_the_approvals_of_runs_that_started(client, start, hand):
    Capability.objects.filter(name="test.echo").update(requires_approval=True)
    root = start(2, max_cost_usd=1)
    client.approve(client.approvals.list()[1].approval_id)
    [spender] = hand.claim()
    hand.spend(spender, 1)
    hand.set_back([spender], Kind.DRAINED)
    sweep()
    client.update(root, max_cost_usd=2)
    assert (indexes(hand.claim()), len(client.approvals.list())) == ([0], 1)


def test_a_budget_below_what_is_spent_stops_new_starts(client, start, hand):
    root = start(2)
    [spender] = hand.claim(1)
    hand.dispatch(spender, 1)
    hand.spend(spender, 2)
    assert client.update(root, max_cost_usd=1).failed_children == 1
    assert (hand.claim(), hand.complete([spender])) == ([], 1)
