"""When a housekeeper fires which schedules.

Each sweep looks a little ahead, so that the housekeeper can wake at the very time. It fires in
short turns between its other duties, and tenants take turns within those.
"""

import logging
import math
import time
from typing import NamedTuple

from django import db

from fanout_apps.fanouts.transitions.sweep import SWEEP_SECONDS
from fanout_apps.schedules.firing import SQL, fire_due, note_failure
from fanout_platform.data import payloads
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.db.transactions import unless_locked

logger = logging.getLogger(__name__)

AHEAD_SECONDS = 2 * SWEEP_SECONDS
# Schedules share a commit, up to this many and this much of their bodies.
MOST_AT_ONCE, BYTES_AT_ONCE = 100, 100 * payloads.KB
LOCKED_SECONDS, BROKEN_SECONDS = 0.5, 30  # before a schedule is tried again


class Coming(NamedTuple):
    id: int
    seconds: float
    size: int
    overlap: str


class ScheduleTimer:
    def __init__(self) -> None:
        self.queue: dict[Coming, float] = {}  # in turn, each with its time on the monotonic clock
        # Those whose last try failed, and when to try again. They go alone, after all the others.
        self.suspects: dict[int, float] = {}

    def look_ahead(self) -> None:
        coming = SQL.rows("coming", Coming, seconds=AHEAD_SECONDS)
        now = time.monotonic()
        self.suspects = {c.id: self.suspects[c.id] for c in coming if c.id in self.suspects}
        coming.sort(key=lambda each: self.suspects.get(each.id, 0))
        self.queue = {c: max(now + c.seconds, self.suspects.get(c.id, 0)) for c in coming}

    def seconds_left(self) -> float:
        return max(min(self.queue.values(), default=math.inf) - time.monotonic(), 0)

    def fire(self) -> None:
        """Fire one batch of the schedules that are due."""
        if not (batch := self._next_batch()):
            return
        alone = len(batch) == 1
        # They are suspects until the commit. If a batch fails, the next sweep tries each alone.
        self.suspects |= dict.fromkeys(batch, time.monotonic() + (LOCKED_SECONDS if alone else 0))
        with borrowed_connection(), unless_locked():
            try:
                fire_due(batch)
            except (db.OperationalError, db.InterfaceError):
                raise
            except Exception:
                if alone:
                    logger.exception("A schedule could not be fired")
                    self.suspects[batch[0]] = time.monotonic() + BROKEN_SECONDS
                    note_failure(batch[0])
            else:
                for key in batch:
                    del self.suspects[key]

    def _next_batch(self) -> list[int]:
        now, room = time.monotonic(), BYTES_AT_ONCE
        batch: list[int] = []
        for each in [each for each, at in self.queue.items() if at <= now][:MOST_AT_ONCE]:
            # Cancelling takes the locks of a tree, which may be large or busy.
            goes_alone = each.id in self.suspects or each.overlap == "cancel"
            room -= BYTES_AT_ONCE if goes_alone else each.size
            if batch and room < 0:
                break
            batch.append(each.id)
            del self.queue[each]
        return batch
