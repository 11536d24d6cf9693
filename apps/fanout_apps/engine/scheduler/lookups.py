"""Picking the runs whose cache keys a worker process should work out. They take no slot."""

from collections.abc import Collection
from typing import Protocol

from fanout_apps.engine.scheduler.lanes import Lanes, Taken
from fanout_apps.fanouts.cache.lookups import Lookups
from fanout_apps.fanouts.transitions.claim import Lane, Offer


class Looker(Protocol):
    """The process that has the code."""

    @property
    def capabilities(self) -> Collection[int]:
        """Those that it caches."""

    def wants(self, capability: int) -> int: ...
    def start(self, capability: int, rows: list[Lookups]) -> None: ...


class LookupStore(Protocol):
    async def take_lookups(self, offers: list[Offer], slots: int) -> list[Lookups]: ...


class LookupPicker:
    """Each capability has lanes of its own, so a slow `cache_key` delays no other."""

    def __init__(self, store: LookupStore, looker: Looker) -> None:
        self._store, self._looker = store, looker
        self._lanes: dict[int, Lanes] = {}

    def add(self, lane: Lane, floor: int, priority: int) -> None:
        if lane.capability in self._looker.capabilities:
            self._lanes.setdefault(lane.capability, Lanes()).add(lane, floor, priority)

    async def take(self) -> bool:
        """Gives whether to try again at once."""
        has_tried = False
        for capability, lanes in list(self._lanes.items()):
            if most := self._looker.wants(capability):
                offers = lanes.offer(most, lambda _: True)
                if rows := await self._store.take_lookups(offers, most):
                    self._looker.start(capability, rows)
                offered = {offer.lane.fanout: offer.lane for offer in offers}
                taken = {offered[r.fanout_id]: Taken(len(r.keys), r.last_position) for r in rows}
                lanes.record(offers, most, taken)
                if not lanes:
                    del self._lanes[capability]
                has_tried = True
        return has_tried and bool(self._lanes)
