"""The outbox's `graph` consumer, and forgetting what it stored."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from django.db import transaction

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.statements import SQL
from fanout_apps.graph import store
from fanout_apps.graph.models import Gap
from fanout_apps.graph.reading import read
from fanout_apps.graph.store import OWNED
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.database import query

CONSUMER = "graph"
BATCH = 2000

# A retried run ends twice, and a slow indexer must not put its first ending over its second.
PROJECT = f"""
WITH {{{OWNED}}} AS owner, {store.KEY_PREFIX} AS prefix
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
WIDEN_GAP = """
INSERT INTO fanout_graph_gap AS gap VALUES (true, %s)
ON CONFLICT (id) DO UPDATE SET first_run_key = least(gap.first_run_key, excluded.first_run_key)
"""
FANOUTS = f"""
MATCH (f:Fanout {{{OWNED}}}) USING INDEX f:Fanout(publicId) WHERE f.publicId IN $fanouts
"""
SHARED = ("Capability", "Tool")


def project(run_keys: list[int]) -> None:
    """Write these runs to Neo4j. Doing it again changes nothing."""
    if not store.url():
        query(WIDEN_GAP, [min(run_keys)])
        return
    store.prepare()
    by_tenant = defaultdict(set)
    for tenant_id, key in Run.all_tenants.filter(id__in=run_keys).values_list("tenant_id", "id"):
        by_tenant[tenant_id].add(key)
    for tenant_id, keys in by_tenant.items():
        with tenant_scope(tenant_id):
            store.run(PROJECT, **store.owner(tenant_id), **read(tenant_id, keys))


def fill_gap() -> None:
    """Once there is a Neo4j, queue what ended without one."""
    if store.url() and Gap.objects.exists():
        with transaction.atomic():
            for (first,) in query("DELETE FROM fanout_graph_gap RETURNING first_run_key", None):
                SQL.run("queue_ended_runs", consumer=CONSUMER, first=first)


def forget_fanouts(tenant_id: int, fanout_keys: Iterable[int]) -> None:
    """Call it before their rows are deleted. While Neo4j is down it raises `Unavailable`."""
    if store.url():
        rows = Fanout.all_tenants.filter(tenant_id=tenant_id, id__in=list(fanout_keys))
        public_ids = [ids.fanout_id(uuid) for uuid in rows.values_list("uuid", flat=True)]
        parameters = {**store.owner(tenant_id), "fanouts": public_ids}
        _delete(f"{FANOUTS} MATCH (f)<-[:ORIGINATED_FROM]-(n:Execution)", parameters)
        _delete(f"{FANOUTS} WITH f AS n", parameters)
        for label in SHARED:
            _delete(f"MATCH (n:{label} {{{OWNED}}}) WHERE NOT (n)--()", parameters)


def forget_tenant(tenant_id: int) -> None:
    """Call it before the tenant is deleted. While Neo4j is down it raises `Unavailable`."""
    if store.url():
        for label in ("Execution", "Fanout", *SHARED):
            _delete(f"MATCH (n:{label} {{{OWNED}}})", store.owner(tenant_id))


def _delete(match: str, parameters: Mapping[str, Any]) -> None:
    some = f"{match} WITH n LIMIT 5000 DETACH DELETE n RETURN count(*) AS deleted"
    while store.run(some, **parameters)[0]["deleted"]:
        pass
