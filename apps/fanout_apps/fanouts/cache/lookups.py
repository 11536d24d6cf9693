"""Deciding what becomes of a cached task: it is a hit, it runs, or it waits for an equal one.

Only workers have the code that makes a key. So a run is first handed to one for a *lookup*, which
is no attempt and is under no shared limit. Each attempt then asks again as it starts, because the
code or the input's file may have changed meanwhile. That second answer is the one that counts, so
a lookup that fails costs nothing but time.
"""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings

from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.models.run import LOOKUPS
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.claim import Offer, columns_of
from fanout_apps.fanouts.transitions.control import end_decided
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.settle import Settled
from fanout_platform.db.statements import Query
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.sdk.entries import CheckCache

LOOKUP_SECONDS = 10  # in which a worker must answer
LOOKUP = 0  # in place of an attempt's number


class Lookups(NamedTuple):
    """The runs that a worker took from one lane, as columns."""

    fanout_id: int
    capability_id: int
    last_position: int
    keys: list[int]
    inputs: list[str]


class Keyed(NamedTuple):
    """A worker's answer for one run. With no digest, the run is simply queued."""

    run: int
    digest: str | None = None
    seconds: float = 0
    attempt: int = LOOKUP


class Miss(NamedTuple):
    run: int
    attempt: int
    tenant_id: int
    key: UUID | None
    root_id: int
    priority: int
    ahead: int  # how many runs of its fan-out come before it
    may_reuse: bool
    has_entry: bool
    keeps: bool
    is_nested: bool
    leader: int | None
    leader_goes_on: bool | None
    leader_is_queued: bool | None
    leader_root_id: int
    leader_priority: int
    leader_ahead: int

    @property
    def starts_sooner(self) -> bool:
        """Than its leader, which may be at the end of another job's long queue."""
        if not self.leader_is_queued:
            return False
        own, other = (self.priority, -self.ahead), (self.leader_priority, -self.leader_ahead)
        return self.attempt != LOOKUP or (self.root_id != self.leader_root_id and own > other)


def take(worker: UUID, offers: Sequence[Offer], slots: int) -> Query[Lookups]:
    return SQL.query(
        "take_lookups",
        Lookups,
        **columns_of(offers),
        worker=worker,
        isolated=False,
        slots=slots,
        seconds=LOOKUP_SECONDS,
        lease=settings.FANOUT_LEASE_SECONDS,
    )


def resolve_all(batches: Sequence[tuple[UUID, list[Keyed]]]) -> list[None]:
    """A worker's batches of hits take one statement, and no lock but those of their rows."""
    by_worker: dict[UUID, dict[int, Keyed]] = defaultdict(dict)
    for worker, answers in batches:
        by_worker[worker] |= {each.run: each for each in answers}
    for worker, by_run in by_worker.items():
        if _serve_hits(answers := sorted(by_run.values()), worker) < len(answers):
            _decide(answers, worker)
    return [None] * len(batches)


def check_all(asked: Sequence[tuple[AttemptKey, CheckCache]]) -> list[bool]:
    """Whether each attempt should call its function. If not, its run has ended or is parked."""
    checks = [Keyed(key.run, entry.digest, entry.seconds, key.attempt) for key, entry in asked]
    leading = set(SQL.column("still_leading", int, **_columns(checks, None)))
    others = sorted(each for each in checks if each.run not in leading)
    going_on = _decide(others, None) if others else set()
    return [key.run in leading or key in going_on for key, _ in asked]


def look_up_again(fanout: Fanout, keys: list[int]) -> None:
    if not fanout.fresh:
        SQL.run("look_up_again", capabilities=fanout.capability_ids, keys=keys, lookups=LOOKUPS)


def cache_lock(runs: list[int]) -> AbstractContextManager[None]:
    """The transaction in which these runs' tenants' leaders change. It comes before any row."""
    return locked(*((Lock.CACHE, key) for key in SQL.column("tenants_of", int, runs=runs)))


def _decide(asked: list[Keyed], worker: UUID | None) -> set[AttemptKey]:
    """Gives the attempts that go on."""
    with cache_lock([each.run for each in asked]):
        lease = settings.FANOUT_LEASE_SECONDS
        rows = SQL.rows("examine_misses", Miss, **_columns(asked, worker), lease=lease)
        hits = {(row.run, row.attempt) for row in rows if row.may_reuse and row.has_entry}
        misses = [row for row in rows if (row.run, row.attempt) not in hits]
        followers = _choose_leaders([row for row in misses if row.key])
        if any(row.attempt == LOOKUP or row.run in followers for row in misses):
            SQL.run(
                "place_misses",
                runs=[row.run for row in misses],
                attempts=[row.attempt for row in misses],
                follows=[row.run in followers for row in misses],
                lookups=LOOKUPS,
            )
        if hits:  # last, because it locks fan-outs
            _serve_hits([each for each in asked if (each.run, each.attempt) in hits], worker)
    return {AttemptKey(row.run, row.attempt) for row in misses if row.run not in followers}


def _choose_leaders(misses: list[Miss]) -> set[int]:
    """Store who leads for each key, and give the runs that must follow."""
    leaders: dict[tuple[int, UUID | None], int | None] = {}
    stalled, notes = [], []
    for row in sorted(misses, key=lambda row: (-row.priority, row.ahead)):
        key = row.tenant_id, row.key
        if row.may_reuse and key not in leaders:
            if row.leader and row.leader != row.run and not row.leader_goes_on:
                stalled.append(row.leader)
            stays = row.leader_goes_on and not (
                row.leader and row.starts_sooner and _depose([row.leader], if_queued=True)
            )
            leaders[key] = row.leader if stays else row.run
    if stalled:
        _depose(stalled, if_queued=False)
    for row in misses:
        leads = leaders.get((row.tenant_id, row.key), row.leader) == row.run
        notes.append(row._asdict() | {"leads": leads, "follows": row.may_reuse and not leads})
    if notes:
        SQL.run("note_misses", misses=json.dumps(notes, default=str))
    followers = {note["run"] for note in notes if note["follows"]}
    if nested := [row.run for row in misses if row.is_nested and row.run in followers]:
        followers -= set(SQL.column("break_cycles", int, runs=nested))
    return followers


def _depose(runs: list[int], *, if_queued: bool) -> list[int]:
    return SQL.column("depose", int, runs=runs, if_queued=if_queued, lookups=LOOKUPS)


def _serve_hits(asked: list[Keyed], worker: UUID | None) -> int:
    [settled] = SQL.rows("serve_hits", Settled, **_columns(asked, worker))
    if settled.decided:
        end_decided(settled.decided).run()
    return settled.ended


def _columns(asked: list[Keyed], worker: UUID | None) -> dict[str, Any]:
    return {
        "runs": [each.run for each in asked],
        "attempts": [each.attempt for each in asked],
        "digests": [each.digest for each in asked],
        "seconds": [float(each.seconds) for each in asked],
        "worker": worker,
    }
