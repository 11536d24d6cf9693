"""Deleting rows, and the chores that finish a deletion.

Neo4j cannot share PostgreSQL's transaction, so one chore repeats the deletion there. A reader or
an indexer that was already at work may still write, so later chores repeat it in both stores.
"""

import math
import time
from collections import Counter
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models.functions import Now

from fanout_apps.fanouts.models import CacheEntry, Capability, Event, Outbox, Throttle, Worker
from fanout_apps.graph import projection, store
from fanout_apps.recall import indexing
from fanout_apps.upkeep.models import Chore
from fanout_platform.db.statements import Statements
from fanout_platform.db.transactions import Lock, atomic, locked

SQL = Statements(Path(__file__).with_suffix(".sql"))
LATE_WRITES = timedelta(minutes=5)


class Tree(NamedTuple):
    keys: list[int]  # of its fan-outs
    uuids: list[UUID]
    runs: int


def finished_trees(roots: list[int], cutoff: datetime) -> list[Tree]:
    return SQL.rows("finished_trees", Tree, roots=roots, cutoff=cutoff)


def delete_trees(tenant_key: int, roots: list[int], cutoff: datetime) -> Counter[str]:
    """Delete those that had wholly ended by `cutoff`. The trees' locks keep out a retry."""
    with locked(*((Lock.TREE, root) for root in roots)):
        SQL.run("by_index")
        if not (trees := finished_trees(roots, cutoff)):
            return Counter()
        keys = [key for tree in trees for key in tree.keys]
        SQL.run("delete_trees", keys=keys)
        indexing.forget_fanouts(tenant_key, keys)
        leave_chores(tenant_key, keys, [uuid for tree in trees for uuid in tree.uuids])
    return tally(trees)


def tally(trees: list[Tree]) -> Counter[str]:
    fanouts, runs = sum(len(tree.keys) for tree in trees), sum(tree.runs for tree in trees)
    return Counter(trees=len(trees), fanouts=fanouts, runs=runs)


def delete_loose_rows(tenant_key: int) -> None:
    """Delete the rows of a tenant that neither belong to a tree nor cascade from the tenant."""
    Event.all_tenants.filter(tenant_id=tenant_key).delete()
    Outbox.all_tenants.filter(tenant_id=tenant_key).delete()
    CacheEntry.all_tenants.filter(tenant_id=tenant_key).delete()
    Worker.objects.filter(tenant=tenant_key).delete()
    Capability.objects.filter(tenant=tenant_key).delete()
    Throttle.objects.filter(tenant=tenant_key, capabilities=None).delete()
    indexing.forget_tenant(tenant_key)


def leave_chores(
    tenant_key: int, keys: list[int] | None = None, uuids: list[UUID] | None = None
) -> None:
    common: dict[str, Any] = {"tenant_key": tenant_key, "owner": store.owner(tenant_key)}
    later = Now() + LATE_WRITES
    Chore.objects.bulk_create(
        [
            Chore(store=Chore.Store.GRAPH, due_at=Now(), fanout_uuids=uuids, **common),
            Chore(store=Chore.Store.GRAPH, due_at=later, fanout_uuids=uuids, **common),
            Chore(store=Chore.Store.POSTGRES, due_at=later, fanout_keys=keys, **common),
        ]
    )


def do_chores(deadline: float = math.inf) -> None:
    """Do the chores that are due. While Neo4j is down, this raises `Unavailable`."""
    while time.monotonic() < deadline and _do_one(Chore.Store.POSTGRES):
        pass
    if store.url() or not projection.has_projected():
        while time.monotonic() < deadline and _do_one(Chore.Store.GRAPH):
            pass


def graph_is_behind() -> bool:
    due = Chore.objects.filter(store=Chore.Store.GRAPH, due_at__lte=Now())
    return due.exists() and projection.has_projected()


@atomic()
def _do_one(where: Chore.Store) -> bool:
    due = Chore.objects.filter(store=where, due_at__lte=Now()).order_by("due_at")
    if not (chore := due.select_for_update(skip_locked=True).first()):
        return False
    if where == Chore.Store.GRAPH:
        if projection.has_projected():
            projection.forget(chore.owner, chore.fanout_uuids)
    elif chore.fanout_keys is None:
        delete_loose_rows(chore.tenant_key)
    else:
        SQL.run("by_index")
        SQL.run("delete_trees", keys=chore.fanout_keys)
    chore.delete()
    return True
