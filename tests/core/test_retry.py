from fanout_apps.fanouts.transitions.settle import Kind
from tests.core.trees import grow, run_ids, statuses
from tests.support.by_hand import indexes
from tests.support.lost_replies import lose_next_reply
from tests.support.races import overlap
from tests.support.refusals import refused


def test_retry_reopens_a_tree_and_keeps_successes_and_steps(client, start, hand):
    root = start(1)
    top, middle, leaf = grow(hand)
    hand.store_step(top, "plan", '"kept"')
    hand.complete([leaf])
    client.cancel(root)
    assert not client.retry(root).finished
    again = hand.claim()
    assert [each.run for each in again] == [top.run, middle.run, leaf.run + 1]
    assert hand.complete([top]) == 0
    assert hand.load_step(again[0], "plan") == '"kept"'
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


def test_a_retry_waits_for_every_fanout_that_it_would_reopen(client, start, hand):
    root = start(1)
    [parent] = hand.claim()
    nested = hand.dispatch(parent, 1)
    with refused("not_finished", nested):
        client.retry(nested)
    hand.fail(hand.claim())
    client.pause(root)
    assert client.retry(nested).retried == 1  # its parent has not looked at it yet
    assert hand.claim() == []
    client.resume(root)
    hand.fail(hand.claim())
    assert hand.join(parent, nested).finished
    with refused("not_finished", root):
        client.retry(nested)
    assert statuses(client, root) == ["running", "failed"]


def test_a_join_that_races_with_a_retry_waits_for_the_new_outcome(client, start, hand):
    start(1)
    [parent] = hand.claim()
    nested = hand.dispatch(parent, 1)
    hand.fail(hand.claim())
    _, joined = overlap(lambda: client.retry(nested), lambda: hand.join(parent, nested))
    assert not joined.finished


def test_a_nested_retry_reopens_the_cancelled_runs_above_it_alone(client, start, hand):
    root = start(2, max_parallel=1)
    top, middle, leaf = grow(hand)
    client.cancel(root)
    assert client.retry(client.tree(root)[2].fanout_id).retried == 4
    assert [each.run for each in hand.claim()] == [top.run, middle.run, leaf.run, leaf.run + 1]


def test_a_nested_retry_obeys_the_budgets_above_it(client, start, hand):
    root = start(1, max_cost_usd=1)
    [parent] = hand.claim()
    nested = hand.dispatch(parent, 1)
    [child] = hand.claim()
    hand.spend(child, 1)
    hand.fail([child])
    hand.complete([parent])
    with refused("budget_exceeded", root, "deep"):
        client.retry(nested, max_cost_usd=5)
    assert client.retry(root, deep=True, max_cost_usd=5).retried == 1
    assert len(hand.claim()) == 1


def test_nothing_starts_below_a_failed_run_even_before_the_sweep(start, hand):
    start(1)
    [parent] = hand.claim()
    hand.dispatch(parent, 1)
    heard = hand.lanes()
    hand.fail([parent])
    assert hand.claim(lanes=heard) == []


def test_a_retry_whose_reply_is_lost_happens_once(client, finished, hand):
    root = finished([ValueError()])
    lose_next_reply(client)
    assert not client.retry(root).finished
    hand.fail(hand.claim())
    lose_next_reply(client, meanwhile=lambda: hand.fail(hand.claim()))
    assert client.retry(root).status == "failed"
    assert [run.attempts for run in client.results(root)] == [3]


def test_a_retrys_key_stands_for_one_request_to_one_fanout(client, finished):
    root, other = finished([ValueError()]), finished([ValueError()])

    def retry(fanout_id=root, **options):
        return client.retry(fanout_id, idempotency_key="again", **options)

    first, second = overlap(retry, retry)
    assert first == second
    with refused("idempotency_conflict", "again"):
        retry(max_cost_usd=5)
    assert not retry(other).finished


def test_its_reply_has_the_fields_of_a_status(client, start, hand):
    root = start(1, priority=3)
    hand.fail(hand.claim())
    assert client.retry(root).wire() == client.status(root).wire() | {"retried": 1}
