"""How many runs to claim at once.

Runs that wait are best claimed in large batches. Runs that compute are claimed a few at a time,
so that they spread over all processes, and do not queue in the first one to hear of them.
A process that is busy with a capability's computing takes no more of it, but still takes others.
"""

import asyncio
import heapq
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from fanout_apps.engine.runner import ownership
from fanout_apps.engine.runner.attempt import Attempt
from fanout_platform.contracts.limits import LARGEST_CLAIM
from fanout_platform.sdk.capabilities import Capability

BUSY_SECONDS = 0.01  # the processor time that one claim should bring
QUICK_SECONDS = 2 * BUSY_SECONDS  # a run may first wait for the rest of its claim
HEAVY_SECONDS = 0.03  # an attempt that has used this much processor time is one that computes
MOST_COMPUTING = 2  # of one capability at once; more would only take turns with the GIL
NOTICEABLE = 0.1  # of what the process uses
# Runs that wait before they compute look idle at first. So those of a capability that is known to
# be heavy start at twice the rate at which one core can finish them, and at least one a second.
PACE, LONGEST_GAP_SECONDS, BURST_SECONDS = 2, 1, 0.2


class Pacer:
    def __init__(self) -> None:
        self._costs: dict[Capability, float] = {}
        self._guesses: dict[Capability, int] = {}  # doubled by each claim, until a cost is known
        self._computing: dict[Capability, list[Attempt]] = {}
        self._heavy: dict[Capability, tuple[float, float]] = {}  # its last two costs
        self._paced_until: dict[Capability, float] = {}
        self._durations: dict[Capability, float] = {}  # of its last run, from the claim on

    def wants(self, capability: Capability) -> bool:
        """Whether this process can serve another run of it now."""
        if not (self._computing or self._heavy):
            return True
        if sum(each.executing for each in self._computing.get(capability, ())) >= MOST_COMPUTING:
            return False
        return self._paced_until.get(capability, 0) < time.monotonic() + BURST_SECONDS

    def most(self, capability: Capability) -> int:
        """How many of its runs one claim should bring."""
        if capability in self._computing or min(self._heavy.get(capability, [0])):
            return 1
        if (cost := self._costs.get(capability)) is None:
            guess = self._guesses.get(capability)
            return min(guess, _claim_for(_cost_so_far(capability))) if guess else 1
        return _claim_for(cost)

    def is_quick(self, capability: Capability) -> bool:
        """A cached one never is, since its hits leave a claim empty although nobody was faster."""
        return self._durations.get(capability, math.inf) < QUICK_SECONDS and not capability.caching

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
        if costs := self._heavy.get(capability):
            gap = min(min(costs) / PACE, LONGEST_GAP_SECONDS)
            since = max(self._paced_until.get(capability, 0), time.monotonic())
            self._paced_until[capability] = since + runs * gap

    def note_cost(self, capability: Capability, processor_seconds: float) -> None:
        self._costs[capability] = processor_seconds

    def note_use(self, used: Mapping[Attempt, float], by_process: float) -> bool:
        """The processor time used since the watchdog's last look. Gives whether room came free."""
        heavy = defaultdict(list)
        for attempt, seconds in used.items():
            attempt.processor_seconds += seconds
            if seconds and attempt.processor_seconds >= HEAVY_SECONDS:
                heavy[attempt.capability].append(attempt)
        earlier = self._computing
        self._computing = {
            capability: attempts
            for capability, attempts in heavy.items()
            if sum(used[each] for each in attempts) > NOTICEABLE * by_process
        }
        return bool(earlier.keys() - self._computing.keys())

    def note_end(self, attempt: Attempt) -> None:
        self._durations[attempt.capability] = time.monotonic() - attempt.claimed_at
        # One heavy run proves nothing, since the first often pays for imports.
        if attempt.processor_seconds >= HEAVY_SECONDS:
            _, last = self._heavy.get(attempt.capability, (0, 0))
            self._heavy[attempt.capability] = last, attempt.processor_seconds
        elif self._heavy:
            self._heavy.pop(attempt.capability, None)
            self._paced_until.pop(attempt.capability, None)


def _claim_for(cost: float) -> int:
    return math.ceil(BUSY_SECONDS / cost) if cost > 0 else LARGEST_CLAIM


def _cost_so_far(capability: Capability) -> float:
    """Of the running attempts of a `def`. Claims can follow faster than the watchdog looks."""
    costs = [
        seconds - attempt.thread_time_at_start
        for (_, attempt), seconds in ownership.thread_times().items()
        if attempt.capability is capability and not capability.is_async
    ]
    # The costliest may be paying for imports, and the newest half have hardly begun.
    return heapq.nlargest(2 if len(costs) > 2 else 1, costs or [0.0])[-1]
