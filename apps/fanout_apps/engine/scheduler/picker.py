"""Picking one worker process's runs, from the lanes that notifications and polls report.

It runs beside the database: in the worker itself, or for a remote worker in a web process.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fanout_apps.engine.scheduler.lanes import Hints, Lanes, Taken
from fanout_apps.engine.scheduler.lookups import Looker, LookupPicker, LookupStore
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.transitions.claim import (
    Claimed,
    Hint,
    Lane,
    LimitedClaim,
    Offer,
    UnderLimits,
)
from fanout_apps.fanouts.transitions.settle import Completion
from fanout_platform.contracts.limits import LARGEST_CLAIM

POLL_SECONDS = 0.5
YIELD_SECONDS, OUTRUN_SECONDS = 0.02, 1
MANY_LANES, MANY_OUTCOMES = 1000, 25


class Taker(Protocol):
    """The process that runs are claimed for."""

    accepting: bool
    isolated: bool
    wake: asyncio.Event  # set when another claim may give something
    running: Counter[int]  # its runs, by tenant

    @property
    def free(self) -> int: ...
    @property
    def lookups(self) -> Looker: ...

    def wants(self, capability: int) -> bool: ...

    def most(self, capability: int) -> int:
        """How many of a capability that it wants one claim should bring."""

    def is_quick(self, capability: int) -> bool:
        """Whether its runs end so soon that it does not matter which process has them."""

    def start(self, row: Claimed) -> None: ...
    def running_roots(self) -> Iterable[int]: ...

    def take_released(self) -> list[tuple[int, Claimed]]:
        """The runs that have left their slots since the last call, with their lanes."""


class LaneStore(LookupStore, Protocol):
    def hints(self) -> AsyncIterator[Hint]:
        """Each lane that gets new work. Some may be missed."""

    async def open_lanes(self, capabilities: list[int]) -> list[Hint]: ...
    async def lanes_beside(self, runs: list[int], capabilities: list[int]) -> list[Hint]: ...
    async def under_limits(self) -> UnderLimits: ...
    async def claim(self, offers: list[Offer], slots: int) -> list[Claimed]: ...
    async def claim_within_limits(self, offer: Offer) -> LimitedClaim: ...
    async def hand_over(
        self, completions: Sequence[Completion], offer: Offer, served: list[int]
    ) -> Claimed | None: ...


@dataclass
class SharedLimits:
    """Which tenants and capabilities are under a limit, and which were full when last tried."""

    tenants: set[int] = field(default_factory=set)
    capabilities: set[int] = field(default_factory=set)
    capped: set[int] = field(default_factory=set)
    full_tenants: set[int] = field(default_factory=set)
    full_capabilities: set[int] = field(default_factory=set)
    may_be_stale: bool = False

    def applies_to(self, lane: Lane) -> bool:
        return lane.tenant in self.tenants or lane.capability in self.capabilities

    def split(self, offers: list[Offer]) -> tuple[list[Offer], list[list[Offer]]]:
        """The offers of tenants whose next lane has no limit, and those of each other tenant."""
        by_tenant: dict[int, list[Offer]] = {}
        for offer in offers:
            by_tenant.setdefault(offer.lane.tenant, []).append(offer)
        apart = {key: turns for key, turns in by_tenant.items() if self.applies_to(turns[0].lane)}
        return [each for each in offers if each.lane.tenant not in apart], list(apart.values())

    def may_have_room(self, lane: Lane) -> bool:
        return (
            lane.tenant not in self.full_tenants and lane.capability not in self.full_capabilities
        )

    def forget_what_was_full(self) -> None:
        self.may_be_stale = True
        self.full_tenants.clear()
        self.full_capabilities.clear()


class Picker:
    def __init__(
        self,
        store: LaneStore,
        taker: Taker,
        limit_keys: Mapping[int, str],
        looker: Looker | None = None,
    ) -> None:
        """`limit_keys` has each of the taker's capabilities, by its id."""
        self.store, self.taker, self.limit_keys = store, taker, limit_keys
        self.lanes, self.limited = Lanes(taker.running), SharedLimits()
        self._hints = Hints()
        self._lookups = LookupPicker(store, looker) if looker and looker.capabilities else None
        self._had_room = True  # hints gather only while claims leave slots free
        self._outrun_until: dict[int, float] = {}  # capabilities whose new work others took first

    @property
    def knows_of_work(self) -> bool:
        return bool(self.lanes or self._hints)

    async def listen(self) -> None:
        async for hint in self.store.hints():
            self.hear(*hint)

    def hear(self, lane: Lane, floor: int, priority: int) -> None:
        """Idle processes that all race for new work only slow down the winner. So those that
        lost come a little later, for whatever is left."""
        if lane.capability not in self.limit_keys:
            return
        if floor or priority or self._outrun_until.get(lane.capability, 0) < time.monotonic():
            self.taker.wake.set()
        elif not self._hints:
            wake_in(YIELD_SECONDS, self.taker.wake)
        self._hints.add(lane, floor, priority)

    def may_claim_ahead(self, outcomes: int) -> bool:
        """A few are stored too quickly to gain from it. With priorities, outcomes can bring the
        work that should get their slots."""
        return outcomes >= MANY_OUTCOMES and not self.lanes.priorities

    def on_room(self) -> None:
        self.limited.forget_what_was_full()
        self.taker.wake.set()

    async def poll(self) -> None:
        limited = await self.store.under_limits()
        self.limited = SharedLimits(
            set(limited.tenants), set(limited.capabilities), set(limited.capped)
        )
        self.lanes.forget_priorities(self.taker.running_roots())
        self._hints.add_found(found := await self.store.open_lanes(list(self.limit_keys)))
        if len(found) > MANY_LANES:  # sorting them takes a while, in which urgent work may come
            self._take_hints()
            await asyncio.sleep(0.001)

    def _is_open(self, lane: Lane) -> bool:
        return self.taker.wants(lane.capability) and self.limited.may_have_room(lane)

    def _trim(self, offers: list[Offer]) -> list[Offer]:
        """Cut each tenant's share to suit its costliest lane, so that its lanes get equal turns."""
        shares: dict[int, int] = {}
        for tenant, key, share in {(o.lane.tenant, o.lane.capability, o.share) for o in offers}:
            shares[tenant] = min(shares.get(tenant, LARGEST_CLAIM), share, self.taker.most(key))
        return [Offer(lane, floor, shares[lane.tenant]) for lane, floor, _ in offers]

    async def claim(self) -> bool:
        """Gives whether there was any lane to claim from."""
        knew_of_lanes = bool(self.lanes)
        self._take_hints()
        # The notice that a tree has more work may come just after one of its slots is free.
        # So the worker asks, before it gives that slot to a lower priority.
        while leading := self._released_by_leaders():
            self._hints.add_found(await self.store.lanes_beside(leading, list(self.limit_keys)))
            self._take_hints()
        has_lookups = self._lookups is not None and await self._lookups.take()
        offers = self.lanes.offer(self.taker.free, self._is_open)
        # Every tenant with a share is served in this round. Otherwise a tenant whose claims are
        # small would always have the fewest runs, and so always come first.
        together, apart = self.limited.split(offers)
        if not knew_of_lanes:
            self._expect_to_be_outrun(together)
        await self._claim_unlimited(together)
        for turns in apart:
            await self._claim_first_with_room(turns)
        return bool(offers) or has_lookups

    async def hand_over(
        self, completions: Sequence[Completion], lane: Claimed, vacate: Callable[[], None], /
    ) -> bool:
        """It may run while a claim is under way, so it takes no hints and forgets no lane."""
        if not (offer := self._next_in_line(lane, completions)):
            return False
        row = await self.store.hand_over(completions, offer, list(self.limit_keys))
        vacate()
        if row:
            self.taker.start(row)
            if self.lanes.floor_of(offer.lane) == offer.floor:
                runs = len(row.keys)
                self.lanes.record([offer], runs, {offer.lane: Taken(runs, row.last_position)})
        if not row or len(row.keys) < len(completions) or self.limited.tenants:
            self.limited.forget_what_was_full()
        self.taker.wake.set()
        return True

    def _next_in_line(self, ended: Claimed, completions: Sequence[Completion]) -> Offer | None:
        """The lane that waits for the places of these runs, if the next slot would be its own."""
        is_capped = ended.capability_id in self.limited.capped
        # Where several windows move at once, one claim for them all costs less.
        has_window = ended.has_window and ids.fanout_key_of(completions[-1].run) == ended.fanout_id
        if not (is_capped or has_window) or self.taker.isolated or not self.taker.accepting:
            return None
        own = _lane_of(ended)
        if self.lanes.outranks(own.tenant, own.root):  # its tree's next work is looked for first
            return None

        def shares_the_cap(lane: Lane) -> bool:
            is_under_it = is_capped and self._limit_key(lane) == self._limit_key(own)
            return is_under_it and lane.tenant not in self.limited.full_tenants

        places = len(completions)
        if offers := self.lanes.offer(places, lambda it: shares_the_cap(it) or self._is_open(it)):
            lane, floor, places = offers[0]  # other tenants' shares come free the usual way
            is_waiting = shares_the_cap(lane)
        else:  # a lane is forgotten while its window is full
            lane, floor, is_waiting = own, ended.last_position + 1, has_window
        if is_waiting and self.taker.wants(lane.capability):
            return self._trim([Offer(lane, floor, places)])[0]
        return None

    def _expect_to_be_outrun(self, offers: list[Offer]) -> None:
        """A claim that brings any run undoes this."""
        for key in {each.lane.capability for each in offers if not each.floor}:
            if self.taker.is_quick(key):
                self._outrun_until[key] = time.monotonic() + OUTRUN_SECONDS

    def _take_hints(self) -> None:
        for hint in self._hints.take():
            self.lanes.add(*hint)
            if self._lookups:
                self._lookups.add(*hint)

    def _released_by_leaders(self) -> list[int]:
        """The runs that have just left their slots, of roots that outrank some queued work."""
        released = self.taker.take_released()
        if not self.lanes.priorities:
            return []
        return [run for run, lane in released if self.lanes.outranks(lane.tenant_id, lane.root_id)]

    async def _claim_unlimited(self, offers: list[Offer]) -> None:
        trimmed = self._trim(offers)
        offers = [offer for offer in trimmed if not self.limited.applies_to(offer.lane)]
        shares = {offer.lane.tenant: offer.share for offer in offers}
        if self.taker.accepting and (slots := min(sum(shares.values()), LARGEST_CLAIM)):
            self._start(offers, slots, await self.store.claim(offers, slots))

    async def _claim_first_with_room(self, turns: list[Offer]) -> None:
        """Claim from one tenant's lanes. A lane whose limit is full keeps its turn for later."""
        tried: set[str] = set()

        def is_untried(lane: Lane) -> bool:
            return self._limit_key(lane) not in tried and self._is_open(lane)

        while turns and self.taker.accepting and self.limited.applies_to(lane := turns[0].lane):
            offer = self._trim(turns)[0]
            if self.limited.may_have_room(lane) and await self._claim_limited(offer):
                return
            # The offers may all have been under that limit, so the next one is looked up anew.
            tried.add(self._limit_key(lane))
            turns = self.lanes.offer_to(lane.tenant, turns[0].share, is_untried)
        await self._claim_unlimited(turns)

    def _limit_key(self, lane: Lane) -> str:
        return self.limit_keys[lane.capability]

    async def _claim_limited(self, offer: Offer) -> bool:
        """Gives whether that was the tenant's turn, or its next lane should be tried."""
        self.limited.may_be_stale = False
        room, slots, rows = await self.store.claim_within_limits(offer)
        if slots:
            self._start([offer], slots, rows)
        elif room is None:  # its tenant has been deleted
            self._start([offer], offer.share, rows)
        elif self.limited.may_be_stale:  # a place came free while its room was being counted
            return room.tenant_is_full  # such a place is for this lane, in the next round
        elif room.tenant_is_full:
            self.limited.full_tenants.add(offer.lane.tenant)
        else:
            full = self._limit_key(offer.lane)
            self.limited.full_capabilities.update(
                key for key, each in self.limit_keys.items() if each == full
            )
            if 0 < room.opens_in < POLL_SECONDS:
                asyncio.get_running_loop().call_later(room.opens_in, self.on_room)
        return bool(slots)

    def _start(self, offers: list[Offer], slots: int, rows: list[Claimed]) -> None:
        taken = {}
        for row in rows:
            taken[_lane_of(row)] = Taken(len(row.keys), row.last_position, row.is_drained)
            self.taker.start(row)
        self.lanes.record(offers, slots, taken)
        if taken:
            self._outrun_until.clear()
            self._had_room = sum(each.runs for each in taken.values()) < slots
        if self._had_room and not self.lanes and (seconds := self._hints.gather()):
            wake_in(seconds, self.taker.wake)


def _lane_of(row: Claimed) -> Lane:
    return Lane(row.tenant_id, row.fanout_id, row.capability_id, row.root_id)


def wake_in(seconds: float, wake: asyncio.Event) -> None:
    """The loop's timers are rounded to the millisecond, and must not fire early."""
    asyncio.get_running_loop().call_later(seconds + 0.001, wake.set)
