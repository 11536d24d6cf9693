"""The outbox's `graph` consumer, and forgetting what it stored."""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids, outbox
from fanout_apps.fanouts.models import Event, Fanout, Run
from fanout_apps.fanouts.models.history import TOOL_CALLED
from fanout_apps.graph import store
from fanout_apps.graph.models import Gap, Use
from fanout_apps.graph.store import OWNED
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts.memory import RECORD
from fanout_platform.data.summaries import clip
from fanout_platform.db.statements import Statements
from fanout_platform.db.transactions import atomic

SQL = Statements(Path(__file__).with_suffix(".sql"))
CONSUMER = "graph"
BATCH = 2000
LONGEST_TOOL_NAME = 255

# A batch is one statement. neomodel would connect each edge in a round trip of its own, and use
# about 60 times the processor time.
# A retried run ends twice, and a slow indexer must not put its first ending over its second.
PROJECT = f"""
WITH {{{OWNED}}} AS owner, $keyPrefix AS prefix
CALL {{ WITH owner
    UNWIND $fanouts AS row
    MERGE (f:Fanout {{publicId: row.publicId}}) ON CREATE SET f += row, f += owner
}}
CALL {{ WITH owner, prefix
    UNWIND $groups AS group
    MATCH (f:Fanout {{publicId: group.fanoutId}})
    MERGE (c:Capability {{key: prefix + group.capability}})
        ON CREATE SET c += owner, c.name = group.capability
    WITH owner, f, c, group UNWIND group.runs AS row
    MERGE (e:Execution {{publicId: row.runId}})
    WITH owner, f, c, e, row, e.runId IS NULL AS new
    WHERE coalesce(e.completedAt, '') <= coalesce(row.completedAt, '')
    SET e += row
    WITH owner, f, c, e WHERE new
    SET e += owner
    CREATE (c)<-[:INVOKED]-(e)-[:ORIGINATED_FROM]->(f)
}}
CALL {{
    UNWIND $dispatches AS row
    MATCH (e:Execution {{publicId: row.runId}}), (f:Fanout {{publicId: row.fanoutId}})
    MERGE (e)-[:DISPATCHED]->(f)
}}
CALL {{ WITH owner, prefix
    UNWIND $calls AS row
    MATCH (e:Execution {{publicId: row.runId}})
    MERGE (t:Tool {{key: prefix + row.tool}}) ON CREATE SET t += owner, t.name = row.tool
    MERGE (e)-[:CALLED_TOOL]->(t)
}}
"""


class RunRow(NamedTuple):
    id: int
    secret: int
    fanout_id: int
    attempts: int
    status: str
    summary: str | None
    completed_at: datetime | None
    name: str  # its capability's
    origin: str | None  # for recorded work, its input


def project(run_keys: list[int]) -> None:
    """Write these runs to Neo4j. Doing it again changes nothing."""
    if not store.url():
        SQL.run("widen_gap", first=min(run_keys))
        return
    store.prepare()
    Use.objects.get_or_create()  # before the runs are read, so that no deletion can miss it
    by_tenant = defaultdict(set)
    for tenant_id, key in Run.all_tenants.filter(id__in=run_keys).values_list("tenant_id", "id"):
        by_tenant[tenant_id].add(key)
    for tenant_id, keys in by_tenant.items():
        with tenant_scope(tenant_id):
            store.run(PROJECT, **store.owner(tenant_id), **read(tenant_id, keys))


def fill_gap() -> None:
    """Once there is a Neo4j, queue what ended without one."""
    if store.url() and Gap.objects.exists():
        with atomic():
            for first in SQL.column("close_gap", int):
                outbox.queue_ended_runs(CONSUMER, first)


def has_projected() -> bool:
    return Use.objects.exists()


def forget(owner: Mapping[str, str], fanouts: list[UUID] | None = None) -> None:
    """Delete these fan-outs, or all that the owner has. With Neo4j down it raises `Unavailable`."""
    from fanout_apps.graph import nodes

    if fanouts is None:
        nodes.delete_all(owner)
    else:
        nodes.delete_fanouts(owner, list(map(ids.fanout_id, fanouts)))


def forget_tenant(tenant_id: int) -> None:
    forget(store.owner(tenant_id))


def read(tenant_id: int, run_keys: set[int]) -> dict[str, Any]:
    """`PROJECT`'s parameters for these runs, and for those above, which keep a tree connected."""
    own = Fanout.objects.filter(id__in={ids.fanout_key_of(key) for key in run_keys})
    keys = list(run_keys.union(*own.values_list("ancestor_runs", flat=True)))
    columns = Fanout.objects.values_list("id", "uuid", "name", "depth", "parent_run_id", named=True)
    around = columns.filter(id__in={ids.fanout_key_of(key) for key in keys})
    fanouts = {each.id: each for each in around.union(columns.filter(parent_run__in=keys))}
    fanout_ids = {key: ids.fanout_id(each.uuid) for key, each in fanouts.items()}
    rows = SQL.rows("runs", RunRow, keys=keys, tenant=tenant_id, recorded=RECORD.name)
    runs = {r.id: _execution(r, fanout_ids[r.fanout_id]) for r in rows if r.fanout_id in fanouts}
    groups = defaultdict(list)
    for run in runs.values():
        groups[run["fanoutId"], run["capabilityName"]].append(run)
    calls = Event.objects.filter(kind=TOOL_CALLED, run__in=keys).values_list("run_id", "data__tool")
    return {
        "keyPrefix": store.KEY_PREFIX.format_map(store.owner(tenant_id)),
        "fanouts": [
            {"publicId": fanout_ids[key], "name": each.name, "depth": each.depth}
            for key, each in sorted(fanouts.items())
        ],
        "groups": [
            {"fanoutId": fanout_id, "capability": name, "runs": members}
            for (fanout_id, name), members in groups.items()
        ],
        "dispatches": [
            {"runId": runs[each.parent_run_id]["runId"], "fanoutId": fanout_ids[key]}
            for key, each in fanouts.items()
            if each.parent_run_id in runs
        ],
        "calls": [
            {"runId": runs[key]["runId"], "tool": clip(str(tool), LONGEST_TOOL_NAME)}
            for key, tool in calls.distinct()
            if key in runs and tool is not None
        ],
    }


def _execution(row: RunRow, fanout_id: str) -> dict[str, Any]:
    return {
        "runId": ids.run_id(row.id, row.secret),
        "fanoutId": fanout_id,
        "capabilityName": row.name,
        "attempts": row.attempts,
        "status": row.status,
        "summary": row.summary,
        "completedAt": row.completed_at and row.completed_at.isoformat(timespec="microseconds"),
        "sequence": row.id,
        **(json.loads(row.origin) if row.origin else {"originType": "fanout"}),
    }
