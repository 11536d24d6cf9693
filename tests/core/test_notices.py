"""Notices go with their commit, unless another commit that notifies is under way."""

import psycopg
import pytest

from fanout_apps.fanouts.statements import SQL, WORK_CHANNEL
from fanout_platform.db.connections import connection_parameters
from fanout_platform.db.statements import late_notices, query
from tests.support.by_hand import tasks

QUEUED = "WITH due AS (SELECT 'other:1' AS notice) "


@pytest.fixture
def listener(database):
    with psycopg.connect(**connection_parameters()) as connection:
        connection.execute(f"LISTEN {WORK_CHANNEL}")
        yield connection


def unsent():
    return query(f"{QUEUED} {SQL['send_notices']} FROM due", None)[0].notices


def heard(listener):
    return len(list(listener.notifies(timeout=30, stop_after=1)))


def test_alone_it_leaves_nothing_to_send(listener, start):
    assert unsent() is None
    start(3)
    assert heard(listener) == 1


def test_beside_another_they_follow_the_commit(listener, start):
    with psycopg.connect(**connection_parameters()) as other, other.transaction():
        other.execute(f"{QUEUED} {SQL['send_notices']} FROM due")
        assert unsent() == ["other:1"]
        start(3)
        assert heard(listener) == 1


def test_a_caller_does_not_wait_for_notices_that_follow_its_commit(listener, start):
    with psycopg.connect(**connection_parameters()) as other, other.transaction():
        other.execute(f"{QUEUED} {SQL['send_notices']} FROM due")
        with late_notices._writing:
            start(3)
            query(f"NOTIFY {WORK_CHANNEL}, 'returned'", None)
        first, _ = listener.notifies(timeout=30, stop_after=2)
    assert first.payload == "returned"


def test_a_window_that_moves_announces_only_the_lanes_that_it_reaches(
    client, hand, catalog, listener
):
    one, other = list(catalog)[:2]
    client.dispatch(tasks(3, one) + tasks(1, other), max_parallel=1)
    list(listener.notifies(timeout=30, stop_after=2))
    hand.complete(hand.claim())
    query(f"NOTIFY {WORK_CHANNEL}, 'last'", None)
    first, second = listener.notifies(timeout=30, stop_after=2)
    assert (int(first.payload.split()[2]), second.payload) == (catalog[one], "last")
