"""One statement completes runs and claims their successors, within every limit."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psycopg
import pytest

from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.models import Capability, Run
from fanout_apps.fanouts.transitions import claim
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_platform.db.connections import borrowed_connection, connection_parameters
from fanout_platform.db.statements import query
from fanout_platform.sdk.capabilities import declared
from tests.support.by_hand import indexes, run_of, tasks
from tests.support.waiting import eventually


def declare(**options):
    [echo] = [each for each in declared if each.name == "test.echo"]
    publish([replace(echo, **options)])


@pytest.fixture
def hand_over(hand):
    """Completes the attempts, and gives the indexes of the runs that start in a lane."""

    def run(attempts, lane=None, served=None):
        started = hand.hand_over(attempts, lane, served)
        assert run_of(attempts[0]).status != "running"
        return indexes(started)

    return run


def test_only_the_claim_of_a_fanouts_last_run_says_that_its_lane_is_drained(start, hand):
    start(5)
    [lane] = hand.lanes()
    offer = claim.Offer(claim.Lane(*lane[:4]), 0, 2)
    rows = [claim.claim(hand.claimant, [offer], 2, admitted=False).run()[0] for _ in range(3)]
    assert [(len(row.keys), row.is_drained) for row in rows] == [(2, False), (2, False), (1, True)]


def test_a_window_moves_on_by_the_runs_that_ended_and_only_once(client, start, hand, hand_over):
    root = start(9, max_parallel=3)
    first = hand.claim()
    assert hand_over(first[:2]) == [3, 4]
    assert hand_over(first[:2]) == hand.claim() == []
    assert client.status(root).completed_children == 2


def test_code_that_is_still_stopping_keeps_its_place_in_the_window(start, hand, hand_over):
    declare(max_attempts=1)
    start(9, max_parallel=2)
    lost, done = hand.claim()
    hand.set_back([lost], Kind.LOST)
    assert hand_over([done]) == [2]


@pytest.mark.parametrize(("limit", "started"), [(100, [3, 4]), (3, [3, 4]), (2, [3]), (1, [])])
def test_it_starts_no_more_than_it_ends_or_the_limit_allows(start, hand, hand_over, limit, started):
    start(9)
    first = hand.claim(3)
    declare(concurrency=limit)
    assert hand_over(first[:2]) == started


def test_a_place_goes_to_another_fanout_but_not_to_another_limit(client, start, hand, hand_over):
    start(2)
    first, second = hand.claim()
    declare(concurrency=2)
    declare(name="test.sleep", concurrency=2, limit_key="other")
    start(2), client.dispatch(tasks(2, "test.sleep"))
    same, other = sorted(hand.lanes())
    assert hand_over([first], other) == []
    assert hand_over([second], same) == [0]


@pytest.mark.parametrize("rate", [{"rate": "1000/s"}, {"token_rate": "100000/h"}])
def test_starts_under_a_rate_are_left_to_the_claim_that_counts_them(start, hand, hand_over, rate):
    start(2)
    first = hand.claim(1)
    declare(concurrency=1, **rate)
    assert hand_over(first) == []


@pytest.mark.parametrize("waiting", ["capability", "isolated", "tenant"])
def test_a_place_comes_free_if_another_process_may_want_it(start, hand, hand_over, limits, waiting):
    start(3)
    first, echo = hand.claim(1), Capability.objects.get(name="test.echo")
    declare(concurrency=1, limit_key="shared")
    if waiting == "capability":
        declare(name="test.sleep", concurrency=1, limit_key="shared")
    elif waiting == "isolated":
        Run.all_tenants.filter(position=2).update(crashes=2)
    else:
        limits(concurrency=1)
    assert hand_over(first, served=[echo.id]) == []


def test_nothing_starts_in_a_paused_fanout(client, start, hand, hand_over):
    root = start(3, max_parallel=1)
    first = hand.claim()
    client.pause(root)
    assert hand_over(first) == []


def test_nothing_starts_with_the_run_that_reaches_stop_after(start, hand, hand_over):
    start(3, max_parallel=1, stop_after={"successes": 1})
    assert hand_over(hand.claim()) == []


def test_nothing_starts_on_what_it_saw_before_a_long_wait(client, start, hand, hand_over):
    start(1)
    first = hand.claim()
    declare(concurrency=1)
    other, [lane] = start(1), hand.lanes()
    has_waited = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() "
        "AND wait_event_type = 'Lock' AND query_start < now() - interval '0.5s'"
    )
    with ThreadPoolExecutor() as thread, psycopg.connect(**connection_parameters()) as locker:
        with locker.transaction():
            locker.execute("SELECT FROM fanout_fanout WHERE id <> %s FOR SHARE", [lane.fanout_id])
            started = thread.submit(borrowed_connection()(hand_over), first, lane)
            eventually(lambda: query(has_waited, None))
            client.pause(other)
        assert started.result() == []
