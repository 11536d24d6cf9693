"""Whose turn it is, against a queue in memory that answers offers as the claim does."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fanout_apps.engine.scheduler.lanes import Lanes, Taken
from fanout_apps.fanouts.transitions.claim import Lane

any_lane = st.builds(Lane, st.integers(1, 4), st.integers(1, 30), st.just(1), st.integers(1, 3))


def lanes_of(backlog):
    lanes = Lanes()
    for lane in backlog:
        lanes.add(lane, 0)
    return lanes


def claim(lanes, backlog, slots, is_open=lambda lane: True):
    offers, taken, left = lanes.offer(slots, is_open), {}, slots
    for lane, floor, share in offers:
        if runs := min(share, left, backlog[lane] - floor):
            taken[lane] = Taken(runs, floor + runs - 1)
            lanes.running[lane.tenant] += runs
            left -= runs
    lanes.record(offers, slots, taken)
    return Counter({lane: each.runs for lane, each in taken.items()})


@given(st.dictionaries(any_lane, st.integers(0, 40)), st.integers(1, 30))
def test_every_run_is_claimed_once_and_dry_lanes_are_forgotten(backlog, slots):
    lanes, claimed = lanes_of(backlog), Counter()
    for _ in range(sum(backlog.values()) + len(backlog)):
        claimed += claim(lanes, backlog, slots)
    assert (claimed, bool(lanes)) == (+Counter(backlog), False)


@given(st.sets(any_lane, min_size=1), st.dictionaries(st.integers(1, 4), st.integers(0, 20)))
def test_a_free_slot_goes_to_the_tenant_with_the_fewest_runs(busy, running):
    lanes = lanes_of(backlog := dict.fromkeys(busy, 100))
    lanes.running.update(running)
    [served] = claim(lanes, backlog, 1)
    assert running.get(served.tenant, 0) == min(running.get(lane.tenant, 0) for lane in busy)


@given(st.sets(any_lane, min_size=1), st.integers(1, 250))
def test_many_free_slots_are_all_filled_and_split_between_tenants(busy, slots):
    lanes = lanes_of(backlog := dict.fromkeys(busy, 1000))
    assert claim(lanes, backlog, slots).total() == slots
    shares = [lanes.running[lane.tenant] for lane in busy]
    assert max(shares) - min(shares) <= max(slots // 10, 1)


@given(st.integers(1, 80), st.integers(1, 100))
def test_a_tenants_fanouts_take_turns(fanouts, slots):
    lanes = lanes_of(backlog := {Lane(1, n, 1, n % 3): 10**6 for n in range(fanouts)})
    served = {lane for _ in range(fanouts + 2) for lane in claim(lanes, backlog, slots)}
    assert served == set(backlog)


@given(st.lists(st.integers(1, 120), min_size=2, max_size=4), st.integers(1, 5))
def test_roots_get_equal_turns_however_many_lanes_they_have(widths, slots):
    backlog = {
        Lane(1, 1000 * root + n, 1, root): 10**6
        for root, width in enumerate(widths)
        for n in range(width)
    }
    lanes, by_root = lanes_of(backlog), Counter()
    for _ in range(5 * len(widths)):
        by_root.update(lane.root for lane in claim(lanes, backlog, slots).elements())
    assert by_root == dict.fromkeys(range(len(widths)), 5 * slots)


@given(st.sets(any_lane, min_size=2), st.integers(1, 100))
def test_lanes_under_a_full_limit_take_no_slots_from_the_others(busy, slots):
    lanes, still_open = lanes_of(backlog := dict.fromkeys(busy, 1000)), max(busy)
    assert claim(lanes, backlog, slots, still_open.__eq__) == {still_open: slots}


@given(st.lists(st.integers(-2, 2), min_size=1, max_size=6), st.integers(1, 5))
def test_the_highest_priority_goes_first_and_equals_take_turns(priorities, slots):
    backlog, lanes = {}, Lanes()
    for root, priority in enumerate(priorities):
        backlog[lane := Lane(1, root, 1, root)] = 10**6
        lanes.add(lane, 0, 100)
        lanes.add(lane, 0, priority)
    first = [lane for lane in backlog if priorities[lane.root] == max(priorities)]
    served = sum((claim(lanes, backlog, slots) for _ in range(3 * len(first))), Counter())
    assert served == dict.fromkeys(first, 3 * slots)


@given(st.sets(any_lane, min_size=1), st.integers(1, 250), st.integers(-100, 100))
def test_a_priority_does_not_change_the_tenants_shares(busy, slots, priority):
    backlog = {lane._replace(root=10 * lane.tenant + lane.root): 1000 for lane in busy}
    plain, ranked = lanes_of(backlog), lanes_of(backlog)
    ranked.add(min(backlog), 0, priority)
    for _ in range(3):
        claim(plain, backlog, slots)
        claim(ranked, backlog, slots)
    assert ranked.running == plain.running


def test_lower_priorities_get_what_the_higher_cannot_use():
    held, short, low = (Lane(1, n, 1, n) for n in range(3))
    backlog, lanes = {held: 100, short: 2, low: 100}, Lanes()
    for lane, priority in zip(backlog, [9, 5, -1], strict=True):
        lanes.add(lane, 0, priority)
    assert [claim(lanes, backlog, 4, held.__ne__) for _ in range(2)] == [{short: 2}, {low: 4}]
    lanes.forget_priorities([])
    assert lanes.priorities == {held.root: 9, low.root: -1}


def test_a_lane_that_gave_its_last_runs_is_not_offered_again():
    lanes = lanes_of([drained := Lane(1, 1, 1, 1)])
    lanes.record(lanes.offer(5, bool), 5, {drained: Taken(5, 4, is_drained=True)})
    assert not lanes
