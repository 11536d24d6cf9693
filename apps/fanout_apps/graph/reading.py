"""What PostgreSQL knows of some runs, as the properties of nodes."""

import json
from collections import defaultdict
from typing import Any

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.fanouts.models.history import TOOL_CALLED
from fanout_platform.contracts.memory import RECORD
from fanout_platform.database import query
from fanout_platform.summaries import clip

LONGEST_TOOL_NAME = 255

RUNS = """
SELECT r.id, r.secret, r.fanout_id, r.attempts, r.status, r.summary, r.completed_at, c.name,
    CASE WHEN c.name = %(recorded)s THEN r.input END AS origin
FROM fanout_run r JOIN fanout_capability c ON c.id = r.capability_id
WHERE r.id = ANY(%(keys)b::bigint[]) AND r.tenant_id = %(tenant)s ORDER BY r.id
"""


def read(tenant_id: int, run_keys: set[int]) -> dict[str, list[dict[str, Any]]]:
    """These runs of the current tenant, with those above them, which keep a live tree connected."""
    own = Fanout.objects.filter(id__in={ids.fanout_key_of(key) for key in run_keys})
    keys = list(run_keys.union(*own.values_list("ancestor_runs", flat=True)))
    columns = Fanout.objects.values_list("id", "uuid", "name", "depth", "parent_run_id", named=True)
    around = columns.filter(id__in={ids.fanout_key_of(key) for key in keys})
    fanouts = {each.id: each for each in around.union(columns.filter(parent_run__in=keys))}
    fanout_ids = {key: ids.fanout_id(each.uuid) for key, each in fanouts.items()}
    rows = query(RUNS, {"keys": keys, "tenant": tenant_id, "recorded": RECORD.name})
    runs = {r.id: _execution(r, fanout_ids[r.fanout_id]) for r in rows if r.fanout_id in fanouts}
    groups = defaultdict(list)
    for run in runs.values():
        groups[run["fanoutId"], run["capabilityName"]].append(run)
    calls = Event.objects.filter(kind=TOOL_CALLED, run__in=keys).values_list("run_id", "data__tool")
    return {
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


def _execution(row: Any, fanout_id: str) -> dict[str, Any]:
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
