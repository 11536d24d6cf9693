"""News of lanes, held until the next claim. A claim in flight would erase it from `Lanes`."""

import time

from fanout_apps.engine.lanes import Lane

# Small fan-outs that come faster than this are a stream, and gather to be claimed in batches.
STREAM_GAP_SECONDS = 0.003
LONGEST_GATHERING_SECONDS = 0.02


class Hints:
    def __init__(self) -> None:
        self._heard: list[tuple[Lane, int]] = []
        self._fanouts_last_time = 0
        self._gather_until = 0.0

    def __bool__(self) -> bool:
        return bool(self._heard)

    def add(self, lane: Lane, floor: int) -> None:
        self._heard.append((lane, floor))
        if floor:  # work that is under way, such as a window that moved, does not wait
            self._gather_until = 0.0

    def take(self) -> list[tuple[Lane, int]]:
        """Each lane with the position to start from, or none while they gather."""
        if not self._heard or time.monotonic() < self._gather_until:
            return []
        heard, self._heard = self._heard, []
        self._fanouts_last_time = len({lane.fanout for lane, _ in heard})
        return heard

    def gather(self) -> float:
        """Hold hints back for the seconds that it gives, which are none outside a stream."""
        others = max(self._fanouts_last_time - 1, 0)
        seconds = min(others * STREAM_GAP_SECONDS, LONGEST_GATHERING_SECONDS)
        self._gather_until = time.monotonic() + seconds
        return seconds
