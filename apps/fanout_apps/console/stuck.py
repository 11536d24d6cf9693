"""What lists say of stuck fan-outs, and the way out of each."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Q

from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.queries.lookups import each_of
from fanout_apps.fanouts.queries.stuck import StuckCode, StuckRow, find_stuck
from fanout_apps.fanouts.queries.wording import PAUSED_BELOW, lifting

LABELS: dict[StuckCode, str] = {
    "paused": "Paused",
    "no_worker": "No live worker has {capability}",
    "lease_expired": "Its worker is gone, and nothing has swept",
    "awaiting_approval": "Waiting for an approval",
    "rate_limited": "Held back by a Retry with hold",
    "tenant_limit": "The tenant is at its limit of runs at once",
    "not_started": "Queued for over a minute behind a limit or busy workers",
}


@dataclass(frozen=True)
class Stuck:
    code: StuckCode
    label: str
    remedy: str | None  # it ends with the command, if that names something else
    part: StuckRow | None  # the fan-out below it that holds it up


def stuck_fanouts(viewer: Viewer) -> dict[int, Stuck]:
    return by_fanout(find_stuck(viewer.tenants))


def by_fanout(rows: list[StuckRow]) -> dict[int, Stuck]:
    """By fan-out key. Whatever is above a stuck fan-out is stuck for the same reason."""
    found: dict[int, Stuck] = {}
    for row in rows:
        label = LABELS[row.code].format(capability=title_of(row.capability))
        remedy = lifting(row.held_key) if row.code == "rate_limited" else None
        found.setdefault(row.id, Stuck(row.code, label, remedy, None))
        if row.code == "paused":
            remedy = PAUSED_BELOW[1].format(id=row.callers_id)
        for key in map(ids.fanout_key_of, row.ancestor_runs):
            found.setdefault(key, Stuck(row.code, label, remedy, row))
    return found


def among(keys: Iterable[int]) -> Q:
    return Q(id__in=each_of(keys))
