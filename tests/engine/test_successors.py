"""How a process refills slots with their outcomes, or ahead of them."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.scheduler.claimer import Claimer
from fanout_apps.engine.scheduler.picker import Picker
from fanout_apps.engine.scheduler.settler import settle_forever
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.transitions.claim import Lane
from fanout_apps.fanouts.transitions.leases import HeldOrStopping
from fanout_apps.fanouts.transitions.settle import Completion

QUICK, SLOW = 1, 2


class Offered(Exception):
    pass


class Store:
    """It notes the first claim's shares, by tenant."""

    def source(self, taker, _):
        self.picker = Picker(self, taker, {1: "key"})
        return self.picker

    async def settle(self, _):
        await self.picker.claim()

    async def hand_over(self, completions, offer, served):
        await self.claim([offer], offer.share)

    async def claim(self, offers, slots):
        self.shares = {each.lane.tenant: each.share for each in offers}
        raise Offered


def claimer_of(store, quick, slow, *, capped):
    """Every slot is taken, and all the quick tenant's runs have ended. The other has the turn."""
    claimer = Claimer(store, {}, [0] * (quick + slow), isolated=False)
    claimer.wants, claimer.most = lambda _: True, lambda _: 1000
    store.picker.limited.capped = {1} if capped else set()
    for tenant, count in ((SLOW, slow), (QUICK, quick)):
        store.picker.lanes.add(Lane(tenant, tenant, 1, tenant), 0)
        keys = dict.fromkeys(["tenant_id", "fanout_id", "root_id"], tenant)
        lane = SimpleNamespace(**keys, capability_id=1, has_window=False)
        claimer.running[tenant] = count
        for run in range(tenant * 1000, tenant * 1000 + count):
            attempt = Attempt(run, 1, 0, "0", None, None, lane, None, deadline=0, reported=True)
            claimer.slots.active[run, 1] = attempt
    claimer.slots.outcomes = [Completion(QUICK * 1000 + n, 1, "0", "0") for n in range(quick)]
    claimer.slots.has_outcomes.set()
    return claimer


async def shares_as_runs_end(quick, slow, *, capped):
    with suppress(Offered):
        await settle_forever(claimer_of(store := Store(), quick, slow, capped=capped))
    return store.shares


@pytest.mark.parametrize("capped", [False, True], ids=["claimed ahead", "handed over"])
@pytest.mark.parametrize(("quick", "slow"), [(50, 50), (100, 20)])
def test_a_tenant_whose_runs_end_together_gets_half_of_the_slots(quick, slow, capped):
    shares = asyncio.run(shares_as_runs_end(quick, slow, capped=capped))
    assert shares.get(QUICK) == (quick + slow) // 2


def test_a_handover_that_waits_for_a_lock_delays_no_cancel():
    class Locked(Store):
        async def hand_over(self, *_):
            await asyncio.Future()

        async def held(self):
            return [HeldOrStopping(QUICK * 1000, 1, False), HeldOrStopping(SLOW * 1000, 1, True)]

    async def stopped():
        claimer = claimer_of(Locked(), 1, 1, capped=True)
        settling = asyncio.create_task(settle_forever(claimer))
        await asyncio.sleep(0)
        await asyncio.wait_for(claimer._reconcile(), 5)
        assert not settling.done()
        return [each.run for each in claimer.slots.stopping]

    assert asyncio.run(stopped()) == [SLOW * 1000]


def test_a_handover_may_take_the_last_run_of_a_lane_that_a_claim_has_offered():
    class Racing(Store):
        """The claim begins after the handover does, and ends after it."""

        async def hand_over(self, _, offer, __):
            self.picker.lanes.add(offer.lane, offer.floor)
            self.claiming = asyncio.create_task(self.picker.claim())
            await asyncio.sleep(0)
            return SimpleNamespace(keys=[2], last_position=offer.floor, is_drained=True)

        async def claim(self, offers, _):
            self.offered = [each.lane for each in offers]
            await asyncio.sleep(0)
            return []

    async def race():
        claimer = Claimer(store := Racing(), {}, [0] * 4, isolated=False)
        claimer.wants, claimer.most, claimer.start = lambda _: True, lambda _: 4, lambda _: None
        keys = dict.fromkeys(["tenant_id", "fanout_id", "capability_id", "root_id"], 1)
        ended = SimpleNamespace(**keys, has_window=True, last_position=1)
        outcome = Completion(ids.first_run_key(1) + 1, 1, "0", "0")
        assert await store.picker.hand_over([outcome], ended, lambda: None)
        await store.claiming
        return store.offered, store.picker.lanes.floor_of(Lane(1, 1, 1, 1))

    assert asyncio.run(race()) == ([Lane(1, 1, 1, 1)], None)
