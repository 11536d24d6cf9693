"""A harness's cache. It starts empty, and its outputs age by the harness's clock."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from fanout_platform.sdk.caching import CacheKey
from fanout_platform.testing.records import Fanout, Run


class Kept(NamedTuple):
    run: Run
    stored_at: datetime
    seconds: float
    cost_usd: Decimal


@dataclass
class Flight:
    """Equal runs of one tree."""

    leader: Run
    followers: list[Run] = field(default_factory=list)

    @property
    def goes_on(self) -> bool:
        leader = self.leader
        return not (leader.ended or leader.delegated_to or _is_uncacheable(leader))


class Cache:
    def __init__(self) -> None:
        self._kept: dict[str, Kept] = {}
        self._flights: dict[Fanout, dict[str, Flight]] = {}  # by root and key

    def serves(self, run: Run, key: CacheKey) -> bool:
        """Complete a run that has not started, or park it behind an equal one, if either fits."""
        if run.fanout.is_fresh:
            return False
        now, kept = run.fanout.clock.now, self._kept.get(key.digest)
        if kept and now - kept.stored_at < timedelta(seconds=min(kept.seconds, key.seconds)):
            run.attempts, run.started_at, run.saved_usd = 1, now, kept.cost_usd
            run.complete(str(kept.run.output), kept.run.summary)
            return True
        flights = self._flights.setdefault(run.fanout.lineage()[0], {})
        flight = flights.setdefault(key.digest, Flight(run))
        if not flight.goes_on:
            flight.leader = run
        if flight.leader is run:
            return False
        if flight.leader in _waiting_for(run, flights):
            run.is_uncacheable = True
            return False
        flight.followers.append(run)
        run.park("awaiting_equal")
        return True

    def offer(self, run: Run, key: CacheKey) -> None:
        """The run has completed."""
        below = [each for nested in run.dispatched.values() for each in nested.subtree()]
        if all(each.status == "completed" for each in below) and not _is_uncacheable(run):
            spent = sum(each.cost_usd + each.saved_usd for each in run.dispatched.values())
            now = run.fanout.clock.now
            self._kept[key.digest] = Kept(run, now, key.seconds, run.cost_usd + spent)

    def wake_followers(self, root: Fanout) -> bool:
        """Queue followers whose leader has ended or caches nothing. True if any run is queued."""
        for flight in self._flights.get(root, {}).values():
            if flight.followers and not flight.goes_on:
                followers, flight.followers = flight.followers, []
                for run in followers:
                    if not run.ended:
                        run.enqueue()
        return bool(root.queue)


def _is_uncacheable(run: Run) -> bool:
    """Whether it, or a run below it, used a signal or the stage before. No key covers those."""
    runs = [run, *(each for nested in run.dispatched.values() for each in nested.all_runs())]
    waits = (wait for each in runs for wait in each.mailbox.waits.values())
    return run.is_uncacheable or any(not each.entry.is_sleep for each in waits)


def _waiting_for(run: Run, flights: dict[str, Flight]) -> list[Run]:
    """The runs above this one, those that follow any of them, and so on."""
    waiting = [run]
    for each in waiting:
        following = [
            f for flight in flights.values() if flight.leader is each for f in flight.followers
        ]
        waiting += [r for r in (each.fanout.parent, *following) if r and r not in waiting]
    return waiting
