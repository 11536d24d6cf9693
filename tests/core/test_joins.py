"""A join brings a small aggregate with it, which must be the one that a read gives."""

import pytest

from fanout_apps.fanouts.queries.aggregate import SMALL_BYTES
from fanout_apps.fanouts.transitions import nesting
from fanout_platform.contracts.fanouts import AggregateRequest
from fanout_platform.sdk.entries import Join

OUTPUTS = [
    [{"a": 1, "b": [1]}, {"a": 2, "b": [2]}, ValueError(), None],
    [{"long": "é" * 9000}, {"long": "short"}],  # stored compressed, and cut where it is included
    [ValueError()],
]


@pytest.fixture
def parent(start, hand):
    start(1)
    return hand.claim()[0]


@pytest.fixture
def ended(parent, hand):
    """The id of a nested fan-out whose children gave these outputs."""

    def end(outputs, key="default"):
        fanout_id = hand.dispatch(parent, len(outputs), key)
        for attempt, output in zip(hand.claim(), outputs, strict=True):
            if isinstance(output, Exception):
                hand.fail([attempt])
            else:
                hand.complete([attempt], [output])
        return fanout_id

    return end


def join_all(parent, asked):
    joins = [Join(each, AggregateRequest(fanout_id=each, **options)) for each, options in asked]
    return nesting.join_all([(parent, join) for join in joins])


def test_each_join_of_a_batch_gets_what_it_would_have_read(client, start, hand, parent, ended):
    asked = [
        (fanout_id, options)
        for fanout_id in [ended(outputs, str(n)) for n, outputs in enumerate(OUTPUTS)]
        for options in ({}, {"include_outputs": True}, {"include_merged": True}, {"limit": 4})
    ]
    others = [(hand.dispatch(parent, 1, "open"), {}), (start(0), {})]
    unfinished, not_nested, *joined = join_all(parent, others + asked)
    assert (unfinished.finished, unfinished.aggregate, not_nested) == (False, None, None)
    read = [client.aggregate(fanout_id, **options).wire() for fanout_id, options in asked]
    assert [each.aggregate.wire() for each in joined] == read
    assert read[0]["conflicts"]


def test_a_part_or_a_large_one_is_left_to_a_read(hand, parent, ended):
    small = ended([1, 2, ValueError()])
    parts = {"status": "failed", "since": "start", "cursor": "1", "limit": 2, "max_bytes": 300}
    asked = [(small, {name: value}) for name, value in parts.items()]
    asked += [(ended(["x" * (SMALL_BYTES // 2)] * 2, "large"), {}), (ended([], "empty"), {})]
    asked.append((hand.dispatch(parent, 1, "deep"), {}))
    hand.dispatch((middle := hand.claim())[0], 1)
    hand.complete(hand.claim() + middle)
    joined = join_all(parent, asked)
    assert [(each.finished, each.aggregate) for each in joined] == [(True, None)] * len(asked)
