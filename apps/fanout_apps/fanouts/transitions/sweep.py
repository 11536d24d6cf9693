"""The sweeper: it frees expired leases, wakes waiting runs and enforces deadlines.

Every step is safe to run in several places at once, so there is no lock for a frozen host to keep.
A step passes over what is locked, and a later sweep comes back to it.
"""

import random
import time
from dataclasses import dataclass
from typing import NamedTuple

from django.conf import settings

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.cache.followers import Followers
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.control import end_stopped_runs
from fanout_apps.fanouts.transitions.settle import Kind, Settled, take_back
from fanout_platform.db.transactions import locked, unless_locked

SWEEP_SECONDS = 0.5
# A supervisor also watches its processes, so a backlog of stopped trees must not take all its time.
STOPPING_SECONDS = 0.25
# Long enough to get a turn at a lock that is merely busy, such as a wide fan-out's counters.
PATIENCE = "100ms"
# The open fan-outs take turns under the backstops, so a sweep costs the same however many sleep.
CHECKED_AT_ONCE, FOLLOWERS_AT_ONCE = 100, 1000


@dataclass(frozen=True)
class Swept:
    reclaimed: int
    woken: int
    stopped: int
    ended: int


class Woken(NamedTuple):
    woken: int


class Expired(NamedTuple):
    id: int
    attempts: int


def sweep(
    *,
    reclaim: bool = True,
    stopping_seconds: float = 60,
    among: list[int] | None = None,
    followers: Followers | None = None,
) -> Swept:
    """Due times are found through indexes. The backstops look `among` open fan-outs, or at all."""
    among = open_fanouts(0, None) if among is None else among
    SQL.run("note_starts", among=among)
    return Swept(
        reclaimed=_reclaim() if reclaim else 0,
        stopped=_stop_trees(time.monotonic() + stopping_seconds, among),
        ended=SQL.rows("recount", Settled, among=among)[0].fanouts,
        woken=SQL.rows("wake", Woken, among=among)[0].woken + (followers or Followers()).check(),
    )


def open_fanouts(after: int, most: int | None) -> list[int]:
    return SQL.column("next_open", int, after=after, most=most)


def _reclaim() -> int:
    lease = settings.FANOUT_LEASE_SECONDS
    SQL.run("presume_stopped", lease=lease)
    if keys := [run.id for run in SQL.rows("expired", Expired, lease=lease)]:
        with unless_locked(), locked(patience=PATIENCE):
            free = SQL.rows("lock_expired", Expired, keys=keys)
            return take_back(free, Kind.EXPIRED, "its worker stopped renewing the lease")
    return 0


def _stop_trees(deadline: float, among: list[int]) -> int:
    roots = SQL.column("trees_to_stop", int, among=among)
    if jobs := list(filter(ids.is_job, among)):
        roots += SQL.column("idle_jobs", int, among=jobs)
    random.shuffle(roots)
    stopped = 0
    for root in roots:
        with unless_locked():
            while ended := end_stopped_runs(root, PATIENCE)[1]:
                stopped += ended
                if time.monotonic() > deadline:
                    break
        if time.monotonic() > deadline:
            break
    return stopped


class Sweeper:
    """Sweeps on a timer.

    If it has been cut off from the database, the workers may have been too. So it then gives them
    one lease in which to renew before it reclaims anything.
    """

    def __init__(self) -> None:
        self.last_contact = time.monotonic()
        self.reclaims_from = 0.0
        self.checked_up_to = 0
        self.followers = Followers(FOLLOWERS_AT_ONCE)

    def tick(self) -> None:
        lease = settings.FANOUT_LEASE_SECONDS
        among = open_fanouts(self.checked_up_to, CHECKED_AT_ONCE)
        now = time.monotonic()  # a stall in that call counts towards the gap
        if now - self.last_contact > SWEEP_SECONDS + lease / 3:
            self.reclaims_from = now + lease
        self.last_contact = now
        self.checked_up_to = among[-1] if len(among) == CHECKED_AT_ONCE else 0
        if not SQL.column("is_anything_due", bool, among=among, lease=lease)[0]:
            return
        sweep(
            reclaim=now >= self.reclaims_from,
            stopping_seconds=STOPPING_SECONDS,
            among=among,
            followers=self.followers,
        )
