"""Where a worker believes there is work, and whose turn it is. The claim checks everything."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from fanout_apps.fanouts.transitions.claim import Hint, Lane, Offer

MOST_OFFERED = 50
SHARES = 10  # free slots are dealt out in this many parts at least


class Taken(NamedTuple):
    runs: int
    last_position: int
    is_drained: bool = False


class Lanes:
    def __init__(self, running: Counter[int] | None = None) -> None:
        # Each lane's floor, by tenant, priority and root. All but priorities are in turn order.
        self.floors: dict[int, dict[int, dict[int, dict[Lane, int]]]] = {}
        self.priorities: dict[int, int] = {}  # by root, where it is not 0
        self.running = Counter() if running is None else running  # by tenant

    def __bool__(self) -> bool:
        return bool(self.floors)

    def add(self, lane: Lane, floor: int, priority: int = 0) -> None:
        levels = self.floors.setdefault(lane.tenant, {})
        floors = levels.setdefault(priority, {}).setdefault(lane.root, {})
        if priority != (was := self.priorities.get(lane.root, 0)):
            self.priorities[lane.root] = priority
            if was in levels:
                floors |= levels[was].pop(lane.root, {})
                if not levels[was]:
                    del levels[was]
        floors[lane] = min(floors.get(lane, floor), floor)

    def floor_of(self, lane: Lane) -> int | None:
        roots = self.floors.get(lane.tenant, {}).get(self.priorities.get(lane.root, 0), {})
        return roots.get(lane.root, {}).get(lane)

    def outranks(self, tenant: int, root: int) -> bool:
        """Whether the tenant has lanes of a lower priority than this root's."""
        return any(level < self.priorities.get(root, 0) for level in self.floors.get(tenant, ()))

    def forget_priorities(self, running_roots: Iterable[int]) -> None:
        """Keep those of the roots that have lanes or runs here."""
        if self.priorities:
            queued = (roots for levels in self.floors.values() for roots in levels.values())
            known = set(running_roots).union(*queued)
            self.priorities = {
                root: level for root, level in self.priorities.items() if level and root in known
            }

    def offer(self, slots: int, is_open: Callable[[Lane], bool]) -> list[Offer]:
        """Slots go to the tenants with the fewest runs here.

        The first lane of each tenant comes first. Later ones use what those leave.
        """
        rounds = zip_longest(
            *(
                self._offers(tenant, share, is_open)
                for tenant, share in self._deal(slots, is_open).items()
            )
        )
        return list(islice(filter(None, chain.from_iterable(rounds)), MOST_OFFERED))

    def offer_to(self, tenant: int, share: int, is_open: Callable[[Lane], bool]) -> list[Offer]:
        return list(islice(self._offers(tenant, share, is_open), MOST_OFFERED))

    def record(self, offers: list[Offer], slots: int, taken: Mapping[Lane, Taken]) -> None:
        """Send each lane and root that was served to the back, and forget those that ran dry."""
        for lane, _, share in offers:
            if not slots:
                return
            runs, last_position, is_drained = taken.get(lane, (0, 0, True))
            levels, priority = self.floors.pop(lane.tenant), self.priorities.get(lane.root, 0)
            roots = levels[priority]
            floors = roots[lane.root]
            del floors[lane]
            if runs == min(share, slots) and not is_drained:
                floors[lane] = last_position + 1
            if runs or not floors:  # a lane that gave nothing does not cost its root the turn
                del roots[lane.root]
            if floors:
                roots[lane.root] = floors
            if not roots:
                del levels[priority]
            if levels:
                self.floors[lane.tenant] = levels
            slots -= runs

    def _deal(self, slots: int, is_open: Callable[[Lane], bool]) -> Counter[int]:
        queue = [(self.running[tenant], turn, tenant) for turn, tenant in enumerate(self.floors)]
        heapq.heapify(queue)
        shares: Counter[int] = Counter()
        part = max(slots // SHARES, 1)
        while slots and queue:
            running, turn, tenant = heapq.heappop(queue)
            if tenant in shares or any(self._offers(tenant, part, is_open)):
                share = min(part, slots) if queue else slots
                shares[tenant] += share
                slots -= share
                heapq.heappush(queue, (running + share, turn, tenant))
        return shares

    def _offers(self, tenant: int, share: int, is_open: Callable[[Lane], bool]) -> Iterator[Offer]:
        """The open lanes of the highest priority that has any.

        They come root by root, so that a root gets one turn however many lanes it has.
        """
        levels = self.floors[tenant]
        for priority in sorted(levels, reverse=True):
            offers = (
                Offer(lane, floor, share)
                for floors in levels[priority].values()
                for lane, floor in floors.items()
                if is_open(lane)
            )
            if first := next(offers, None):
                return chain([first], offers)
        return iter(())


# Small fan-outs that come faster than this are a stream, and gather to be claimed in batches.
STREAM_GAP_SECONDS = 0.003
LONGEST_GATHERING_SECONDS = 0.02


class Hints:
    def __init__(self) -> None:
        self._heard: list[Hint] = []
        self._fanouts_last_time = 0
        self._gather_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._heard)

    def add(self, lane: Lane, floor: int, priority: int = 0) -> None:
        self._heard.append((lane, floor, priority))
        if floor:  # work that is under way, such as a window that moved, does not wait
            self._gather_until = 0.0

    def add_found(self, found: list[Hint]) -> None:
        """What a query found goes before what was heard meanwhile, whose priorities are newer."""
        heard, self._heard = self._heard, []
        for hint in found:
            self.add(*hint)
        self._heard += heard

    def take(self) -> list[Hint]:
        """Each lane with the position to start from, or none while they gather."""
        if not self._heard or time.monotonic() < self._gather_until:
            return []
        heard, self._heard = self._heard, []
        self._fanouts_last_time = len({lane.fanout for lane, _, _ in heard})
        return heard

    def gather(self) -> float:
        """Hold hints back for the seconds that it gives, which are none outside a stream."""
        others = max(self._fanouts_last_time - 1, 0)
        seconds = min(others * STREAM_GAP_SECONDS, LONGEST_GATHERING_SECONDS)
        self._gather_until = time.monotonic() + seconds
        return seconds
