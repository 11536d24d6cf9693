"""How many runs to claim at once.

Runs that wait are best claimed in large batches. Runs that compute are claimed a few at a time,
so that they spread over all processes, and do not queue in the first one to hear of them.
"""

import asyncio
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fanout_apps.engine.lanes import Offer
from fanout_platform.capabilities import Capability

LARGEST_CLAIM = 250
BUSY_SECONDS = 0.01  # the processor time that one claim should bring


class Appetite:
    def __init__(self) -> None:
        self._costs: dict[Capability, float] = {}
        self._guesses: dict[Capability, int] = {}  # doubled by each claim, until a cost is known

    def trim(self, offers: list[Offer], capabilities: Mapping[int, Capability]) -> list[Offer]:
        """Cut each tenant's share to suit its costliest lane, so that its lanes get equal turns."""
        shares: dict[int, int] = {}
        for tenant, key, share in {(o.lane.tenant, o.lane.capability, o.share) for o in offers}:
            wanted = self._for_one(capabilities[key])
            shares[tenant] = min(shares.get(tenant, LARGEST_CLAIM), share, wanted)
        return [Offer(lane, floor, shares[lane.tenant]) for lane, floor, _ in offers]

    @contextmanager
    def starting(self, capability: Capability, runs: int) -> Iterator[None]:
        """The first steps of the tasks that are made meanwhile stand for an `async def`'s cost."""
        loop, times = asyncio.get_running_loop(), []
        loop.call_soon(lambda: times.append(time.thread_time()))
        yield
        if capability.is_async:
            loop.call_soon(
                lambda: self.note_cost(capability, (time.thread_time() - times[0]) / runs)
            )
        self._guesses[capability] = min(2 * self._guesses.get(capability, 1), LARGEST_CLAIM)

    def note_cost(self, capability: Capability, processor_seconds: float) -> None:
        self._costs[capability] = processor_seconds

    def _for_one(self, capability: Capability) -> int:
        if (cost := self._costs.get(capability)) is None:
            return self._guesses.get(capability, 1)
        return math.ceil(BUSY_SECONDS / cost) if cost else LARGEST_CLAIM
