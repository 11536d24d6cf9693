"""When a worker claims, and how much."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from fanout_apps.engine.scheduler import lanes, pacing
from fanout_apps.engine.scheduler.lanes import Hints
from fanout_apps.engine.scheduler.pacing import Pacer
from fanout_apps.engine.scheduler.picker import Picker
from fanout_apps.fanouts.models import Run
from fanout_apps.fanouts.transitions.claim import Lane, Offer
from fanout_platform import Client, admin
from tests.support.factories import TenantFactory
from tests.support.waiting import eventually


def after_hearing_of(fanouts):
    heard = Hints()
    for fanout in fanouts:
        heard.add(Lane(1, fanout, 1, fanout), 0)
    assert len(heard.take()) == len(fanouts)
    return heard


def test_one_fanout_at_a_time_never_waits():
    heard = after_hearing_of([7, 7])
    assert heard.gather() == 0
    heard.add(Lane(1, 8, 1, 8), 0)
    assert heard.take() == [(Lane(1, 8, 1, 8), 0, 0)]


def test_a_stream_gathers_for_a_bounded_time_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    heard = after_hearing_of(range(500))
    assert heard.gather() == lanes.LONGEST_GATHERING_SECONDS
    heard.add(Lane(1, 500, 1, 500), 0)
    assert heard.take() == []
    monkeypatch.setattr(time, "monotonic", lambda: 100 + lanes.LONGEST_GATHERING_SECONDS)
    assert heard.take() == [(Lane(1, 500, 1, 500), 0, 0)]


def test_work_that_is_under_way_ends_the_gathering(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    heard = after_hearing_of(range(500))
    heard.gather()
    heard.add(Lane(1, 3, 1, 3), 40)
    assert heard.take() == [(Lane(1, 3, 1, 3), 40, 0)]


@pytest.mark.parametrize("capability", ["computing", "computing_sync"])
def test_runs_that_compute_spread_over_the_processes(host, client, outcomes, capability):
    host(), host()
    for _ in range(2):  # before their cost is known, and after
        by_process = Counter(run.output for run in outcomes(client.map(capability, [0.04] * 40)))
        assert len(by_process) == 2


def picker_of(*limit_keys, slots=1, most=None):
    """For a process whose capabilities have these keys, and ids from 1."""
    taker = SimpleNamespace(accepting=True, running=Counter(), free=slots, take_released=list)
    taker.wants, taker.most = lambda _: True, lambda key: (most or {}).get(key, slots)
    taker.is_quick = lambda _: False
    return Picker(SimpleNamespace(), taker, dict(enumerate(limit_keys, 1)))


@pytest.mark.parametrize(("other_key", "tenant_is_full"), [("a", False), ("b", True)])
def test_a_place_that_comes_free_is_not_offered_to_a_lower_priority(other_key, tenant_is_full):
    tried = []

    async def claim():
        picker = picker_of("a", other_key)
        picker.limited.capabilities = {1, 2}
        for key in (1, 2):
            picker.lanes.add(Lane(1, key, key, key), 0, priority=-key)

        async def finding_it_full(offer):
            tried.append(offer.lane.root)
            picker.limited.forget_what_was_full()
            return SimpleNamespace(tenant_is_full=tenant_is_full, opens_in=0), 0, []

        picker.store.claim_within_limits = finding_it_full
        await picker.claim()

    asyncio.run(claim())
    assert tried == [1]


def test_a_leading_tree_gets_its_slot_back_before_any_notice_has_come():
    low, high, offered = Lane(1, 1, 1, 1), Lane(1, 3, 1, 2), []

    async def lanes_beside(runs, capabilities):
        return [(high, 0, 0)]

    async def claim(offers, slots):
        offered.extend(offer.lane for offer in offers)
        return []

    async def end_a_run():
        picker = picker_of("a")
        picker.store = SimpleNamespace(lanes_beside=lanes_beside, claim=claim)
        picker.lanes.add(low, 0, priority=-1)
        released = [[], [(7, SimpleNamespace(tenant_id=1, root_id=high.root))]]
        picker.taker.take_released = released.pop
        await picker.claim()

    asyncio.run(end_a_run())
    assert offered == [high]


@pytest.mark.parametrize("freed_meanwhile", [True, False])
def test_a_place_that_comes_free_during_a_claim_is_not_missed(freed_meanwhile):
    lane = Lane(1, 1, 1, 1)

    async def claim_under_a_full_limit():
        picker = picker_of("a")

        async def finding_it_full(*_):
            if freed_meanwhile:
                picker.limited.forget_what_was_full()
            return SimpleNamespace(tenant_is_full=False, opens_in=0), 0, []

        picker.store.claim_within_limits = finding_it_full
        await picker._claim_limited(Offer(lane, 0, 1))
        return picker.limited

    assert asyncio.run(claim_under_a_full_limit()).may_have_room(lane) == freed_meanwhile


@pytest.mark.parametrize("limits", [{}, {"concurrency": 1000}])
def test_a_tenant_that_computes_leaves_another_its_share_of_slots(host, client, limits):
    host(concurrency=100)
    admin.limits("acme", **limits)
    crowd = Client.local(TenantFactory(organization__roomy=True).name)
    busy = crowd.map("computing", [0.02] * 10_000)
    eventually(lambda: crowd.status(busy.fanout_id).completed_children)
    client.map("test.sleep", [600] * 40)
    asleep = Run.all_tenants.filter(status="running", input="600")
    eventually(lambda: asleep.count() == 40, timeout=15)


@pytest.mark.parametrize("nested", [0, 200])
def test_a_full_limit_holds_up_no_other_lane_while_places_keep_coming_free(nested):
    claimed = []

    async def claim_in_rounds():
        picker = picker_of(*"abc", slots=9, most={1: 1, 2: 1})
        picker.limited.capabilities = {1, 2}
        below = [Lane(1, 10 + n, 1, 1) for n in range(nested)]
        for lane in [Lane(1, 1, 1, 1), *below, Lane(1, 2, 2, 2), Lane(1, 3, 3, 3)]:
            picker.lanes.add(lane, 0)

        async def finding_it_full(*_):
            picker.limited.forget_what_was_full()  # as another tenant's runs end
            return SimpleNamespace(tenant_is_full=False, opens_in=0), 0, []

        async def claim(offers, slots):
            claimed.append(([offer.lane.fanout for offer in offers], slots))
            return []

        picker.store.claim_within_limits = finding_it_full
        picker.store.claim = claim
        for _ in range(10):
            await picker.claim()

    asyncio.run(claim_in_rounds())
    assert claimed == [([3], 9)]


@pytest.mark.parametrize(
    ("key", "priority", "successor"), [("a", 0, 2), ("b", 0, None), ("a", -1, None)]
)
def test_a_place_is_handed_over_only_to_the_lane_whose_turn_it_is(key, priority, successor):
    picker = picker_of("a", key)
    picker.taker.isolated = False
    picker.limited.capped = picker.limited.capabilities = {1, 2}
    picker.lanes.add(Lane(1, 2, 2, 2), 0, priority)
    picker.lanes.add(Lane(1, 1, 1, 1), 1)
    ended = SimpleNamespace(tenant_id=1, fanout_id=1, capability_id=1, root_id=1, has_window=False)
    offer = picker._next_in_line(ended, [None])
    assert (offer and offer.lane.fanout) == successor


@pytest.mark.parametrize(
    ("is_quick", "has_won", "next_work", "yields"),
    [
        (True, False, {}, True),
        (True, True, {}, False),
        (False, False, {}, False),
        (True, False, {"priority": 1}, False),
        (True, False, {"floor": 5}, False),
        (True, False, {"lane": Lane(1, 2, 2, 2)}, False),
    ],
)
def test_the_loser_of_a_race_for_quick_runs_comes_later(is_quick, has_won, next_work, yields):
    keys = {"tenant_id": 1, "fanout_id": 1, "capability_id": 1, "root_id": 1}
    won = SimpleNamespace(**keys, keys=[1], last_position=0, is_drained=True)
    hint, offered = {"lane": Lane(1, 2, 1, 2), "floor": 0, "priority": 0} | next_work, []

    async def claim(offers, slots):
        offered.append([offer.lane for offer in offers])
        return [won] if has_won and len(offered) == 1 else []

    async def race_twice():
        picker = picker_of("a", "b")
        picker.store.claim, wake = claim, asyncio.Event()
        vars(picker.taker).update(wake=wake, is_quick=lambda _: is_quick, start=id)
        picker.hear(Lane(1, 1, 1, 1), 0, 0)
        assert wake.is_set()
        await picker.claim()
        wake.clear()
        picker.hear(**hint)
        assert wake.is_set() != yields
        await asyncio.wait_for(wake.wait(), 10)
        await picker.claim()

    asyncio.run(race_twice())
    assert offered == [[Lane(1, 1, 1, 1)], [hint["lane"]]]


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_capability_is_quick_only_while_its_last_run_was(monkeypatch, is_cached):
    pacer, capability = Pacer(), type("Capability", (), {"caching": is_cached})
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    verdicts = [pacer.is_quick(capability)]
    for seconds in (0.005, 0.5):
        ended = {"claimed_at": 100 - seconds, "processor_seconds": 0}
        pacer.note_end(SimpleNamespace(capability=capability, **ended))
        verdicts.append(pacer.is_quick(capability))
    assert verdicts == [False, not is_cached, False]


@pytest.mark.parametrize(
    ("used", "cost"), [([0.012, 0], 0.012), ([0.5, 0.012, 0, 0, 0], 0.012), ([], 0)]
)
def test_a_new_capability_is_judged_by_its_oldest_runs(monkeypatch, used, cost):
    capability = SimpleNamespace(is_async=False)
    attempt = type("Attempt", (), {"capability": capability, "thread_time_at_start": 0})
    times = {(thread, attempt): seconds for thread, seconds in enumerate(used)}
    monkeypatch.setattr(pacing.ownership, "thread_times", lambda: times)
    assert pacing._cost_so_far(capability) == cost
