"""Slots that are refilled before their outcomes are stored still go to tenants in equal parts."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.scheduler.claimer import Claimer
from fanout_apps.engine.scheduler.picker import Picker
from fanout_apps.engine.scheduler.settler import settle_forever
from fanout_apps.fanouts.transitions.claim import Lane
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


async def shares_as_runs_end(quick, slow, *, capped):
    """Every slot is taken, and all the quick tenant's runs end at once. The other has the turn."""
    claimer = Claimer(store := Store(), {}, [0] * (quick + slow), isolated=False)
    claimer.wants, claimer.most = lambda _: True, lambda _: 1000
    store.picker.limited.capped = {1} if capped else set()
    for tenant, count in ((SLOW, slow), (QUICK, quick)):
        store.picker.lanes.add(Lane(tenant, tenant, 1, tenant), 0)
        keys = dict.fromkeys(["tenant_id", "fanout_id", "root_id"], tenant)
        lane = SimpleNamespace(**keys, capability_id=1, has_window=False)
        claimer.running[tenant] = count
        for run in range(tenant * 1000, tenant * 1000 + count):
            claimer.slots.active[run, 1] = Attempt(run, 1, 0, "0", None, None, lane, None, 0)
    claimer.slots.outcomes = [Completion(QUICK * 1000 + n, 1, "0", "0") for n in range(quick)]
    claimer.slots.has_outcomes.set()
    with suppress(Offered):
        await settle_forever(claimer)
    return store.shares


@pytest.mark.parametrize("capped", [False, True], ids=["claimed ahead", "handed over"])
@pytest.mark.parametrize(("quick", "slow"), [(50, 50), (100, 20)])
def test_a_tenant_whose_runs_end_together_gets_half_of_the_slots(quick, slow, capped):
    shares = asyncio.run(shares_as_runs_end(quick, slow, capped=capped))
    assert shares.get(QUICK) == (quick + slow) // 2
