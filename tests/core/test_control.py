"""Cancel, pause, deadlines, budgets and retry, on whole trees."""

import threading
import uuid
from contextlib import suppress
from functools import partial

import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts import attempts
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.setbacks import Kind
from fanout_apps.fanouts.stopping import tree_lock
from fanout_apps.fanouts.sweeping import sweep
from fanout_platform.database import borrowed_connection
from fanout_platform.errors import Unavailable
from tests.support.by_hand import indexes, run_of
from tests.support.races import overlap, waiting_for_locks
from tests.support.refusals import refused
from tests.support.waiting import eventually


def statuses(client, fanout_id):
    return [node.status for node in client.tree(fanout_id).fanouts]


def run_ids(client, fanout_id):
    return [run.run_id for run in client.results(fanout_id)]


def grow(hand):
    """Takes the one pending run two levels down. Gives a running attempt at each level."""
    [top] = hand.claim()
    hand.dispatch(top, 1)
    [middle] = hand.claim()
    hand.dispatch(middle, 2)
    return top, middle, *hand.claim(1)


def test_cancel_ends_the_whole_tree_and_keeps_finished_results(client, start, hand):
    root = start(1)
    top, middle, leaf = grow(hand)
    hand.complete([leaf], ["kept"])
    heard_of = hand.lanes()
    assert client.cancel(root).status == "cancelled"
    assert statuses(client, root) == ["cancelled"] * 3
    assert client.result(run_of(leaf).public_id).output == "kept"
    assert (hand.claim(lanes=heard_of), hand.complete([top])) == ([], 0)
    with refused("attempt_revoked"):
        hand.dispatch(middle, 1, "late")


def test_cancel_catches_a_nested_dispatch_that_has_yet_to_commit(client, start, hand):
    root = start(1)
    overlap(partial(hand.dispatch, hand.claim()[0], 2), partial(client.cancel, root))
    assert statuses(client, root) == ["cancelled"] * 2


def test_cancel_catches_a_claim_that_has_yet_to_commit(client, start, hand):
    root = start(2)
    claimed, cancelled = overlap(partial(hand.claim, 1), partial(client.cancel, root))
    assert (cancelled.cancelled_children, hand.complete(claimed)) == (2, 0)


def test_a_run_that_learns_of_a_cancel_from_its_dispatch_ends_as_cancelled(client, start, hand):
    root = start(1)
    [parent] = hand.claim()
    Fanout.all_tenants.update(stop_reason="cancelled")  # the flag comes before the runs end
    with refused("attempt_revoked"):
        hand.dispatch(parent, 1)
    hand.fail([parent], "attempt_revoked")
    assert statuses(client, root) == ["cancelled"]


def test_cancel_of_finished_work_changes_nothing(client, finished):
    assert client.cancel(finished([1])).status == "completed"


def test_cancel_reaches_work_that_outlived_its_finished_root(client, start, hand):
    root = start(1)
    top, *_ = grow(hand)
    hand.complete([top])
    client.cancel(root)
    assert statuses(client, root) == ["completed", "cancelled", "cancelled"]


def test_cancel_with_run_ids_ends_those_runs_and_theirs_alone(client, start, hand):
    root = start(2)
    doomed, spared = hand.claim()
    hand.dispatch(doomed, 1)
    hand.dispatch(spared, 1)
    client.cancel(root, run_ids=[run_of(doomed).public_id])
    assert statuses(client, root) == ["running", "cancelled", "pending"]
    with refused("not_found"):
        client.cancel(start(1), run_ids=[run_of(spared).public_id])
    hand.complete([spared])
    assert client.status(root).status == "partial"


def test_a_failed_run_cancels_what_it_dispatched(client, start, hand):
    root = start(1)
    top, *_ = grow(hand)
    hand.fail([top])
    sweep()
    assert statuses(client, root) == ["failed", "cancelled", "cancelled"]


def test_pause_stops_new_starts_in_the_tree_until_resume(client, start, hand):
    root = start(1)
    top, _, leaf = grow(hand)
    heard_of = hand.lanes()
    assert client.pause(root).paused
    hand.dispatch(top, 1, "while paused")
    assert hand.complete([leaf]) == 1
    assert hand.claim() == hand.claim(lanes=heard_of) == []
    assert not client.resume(root).paused
    assert len(hand.claim()) == 2


def test_a_deadline_cancels_the_tree_and_retry_renews_it(client, start, hand):
    root = start(1, timeout_seconds=600)
    grow(hand)
    assert Fanout.all_tenants.values("deadline").distinct().count() == 1
    Fanout.all_tenants.update(deadline=Now())
    assert hand.claim() == []
    sweep()
    assert statuses(client, root) == ["timed_out"] * 3
    client.retry(root)
    sweep()
    assert len(hand.claim()) == 4


def test_a_spent_budget_fails_unstarted_runs_and_lets_started_ones_end(client, start, hand):
    root = start(1, max_cost_usd=1)
    top, middle, leaf = grow(hand)
    hand.spend(top, 0.5)
    hand.spend(leaf, 0.5)
    assert hand.claim() == []
    with refused("budget_exceeded", "maxCostUsd"):
        hand.dispatch(middle, 1, "more")
    sweep()
    assert hand.complete([top, middle, leaf]) == 3
    assert client.status(root).cost_usd == 1
    _, unstarted = client.aggregate(client.tree(root).fanouts[-1].fanout_id).children
    assert (unstarted.status, unstarted.error_reason.split(":")[0]) == ("failed", "budget_exceeded")


def test_a_report_of_spend_sent_twice_counts_once(client, start, hand):
    root = start(1)
    report = partial(hand.spend, hand.claim()[0], 0.25, uuid.uuid4())
    overlap(report, report)
    assert client.status(root).cost_usd == 0.25


def test_a_budget_binds_again_after_a_retry(client, start, hand):
    root = start(3, max_cost_usd=1)
    claimed = hand.claim()
    hand.spend(claimed[0], 1)
    hand.fail(claimed)
    with refused("budget_exceeded", "maxCostUsd"):
        client.retry(root)
    client.retry(root, max_cost_usd=2)
    [spender] = hand.claim(1)
    hand.spend(spender, 1)
    assert hand.claim() == []
    hand.complete([spender])
    sweep()
    done = client.status(root)
    assert (done.status, done.failed_children, done.cost_usd) == ("partial", 2, 2)


def test_retry_reopens_a_tree_and_keeps_successes_and_steps(client, start, hand):
    root = start(1)
    top, middle, leaf = grow(hand)
    hand.write(attempts.store_step, top, "plan", '"kept"')
    hand.complete([leaf])
    client.cancel(root)
    assert not client.retry(root).finished
    again = hand.claim()
    assert [each.run for each in again] == [top.run, middle.run, leaf.run + 1]
    assert hand.complete([top]) == 0
    assert hand.write(attempts.load_step, again[0], "plan") == '"kept"'
    hand.dispatch(again[0], 1)
    hand.complete(again)
    assert statuses(client, root) == ["completed"] * 3


def test_retry_renews_the_allowance_of_lost_attempts(client, start, hand):
    root = start(1)
    for total in (3, 6):
        while claimed := hand.claim():
            hand.set_back(claimed, Kind.LOST)
        assert [run.attempts for run in client.results(root)] == [total]
        client.retry(root)


def test_retry_with_run_ids_reopens_only_those(client, finished, hand):
    root = finished([1, ValueError(), ValueError()])
    succeeded, _, chosen = run_ids(client, root)
    client.retry(root, run_ids=[succeeded, chosen])
    assert indexes(hand.claim()) == [2]


def test_only_a_finished_root_can_be_retried(client, start, hand):
    root = start(1)
    nested = hand.dispatch(hand.claim()[0], 0)
    with refused("not_finished"):
        client.retry(root)
    with refused("not_root", root):
        client.retry(nested)


def test_max_parallel_counts_children_that_have_started_and_not_ended(start, hand):
    start(6, max_parallel=2)
    first, second = hand.claim()
    hand.set_back([first], Kind.DEFERRED, delay=600)
    assert hand.claim() == []
    hand.fail([second])
    assert indexes(hand.claim()) == [2]


@pytest.mark.parametrize(("cancelled", "next_up"), [([4, 5], []), ([2], []), ([0, 2, 5], [3])])
def test_max_parallel_holds_when_some_runs_are_cancelled(client, start, hand, cancelled, next_up):
    root = start(7, max_parallel=2)
    _, second = hand.claim()
    client.cancel(root, run_ids=[run_ids(client, root)[index] for index in cancelled])
    assert indexes(hand.claim()) == next_up
    hand.complete([second])
    assert len(hand.claim()) == 1


def test_max_parallel_holds_after_a_retry(client, start, hand):
    root = start(8, max_parallel=2)
    while claimed := hand.claim():
        hand.fail(claimed[:1])
        hand.complete(claimed[1:])
    client.retry(root)
    for expected in ([0, 2], [4, 6]):
        claimed = hand.claim()
        assert indexes(claimed) == expected
        hand.complete(claimed)
    assert client.status(root).status == "completed"


def test_a_frozen_host_keeps_a_tree_locked_once_and_not_for_each_connection(client, start):
    root, thawed, holders = start(1), threading.Event(), []
    key = Fanout.all_tenants.get().id

    def freeze():
        with suppress(Unavailable), borrowed_connection(), tree_lock(key):
            holders.append(key)
            thawed.wait()

    frozen = [threading.Thread(target=freeze) for _ in range(3)]
    try:
        for thread in frozen:
            thread.start()
        eventually(lambda: waiting_for_locks() == 2)
        assert (client.cancel(root).status, len(holders)) == ("cancelled", 1)
    finally:
        thawed.set()
        for thread in frozen:
            thread.join()
