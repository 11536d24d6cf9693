"""Which fan-outs are stuck, in one query for any number of them."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, NamedTuple, get_args
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Worker
from fanout_apps.fanouts.statements import SQL

PATIENCE = timedelta(minutes=1)
# The most urgent first.
StuckCode = Literal[
    "paused",
    "no_worker",
    "lease_expired",
    "awaiting_approval",
    "rate_limited",
    "tenant_limit",
    "not_started",
]


class StuckRow(NamedTuple):
    id: int
    ancestor_runs: list[int]
    tenant_id: int
    uuid: UUID
    depth: int
    name: str | None
    code: StuckCode
    capability: str  # if its code is no_worker: one that it needs and no live worker has
    is_remote: bool  # that capability is one of remote workers
    held_key: str  # if its code is rate_limited

    @property
    def callers_id(self) -> str:
        return ids.callers_id(self.uuid, self.depth)


def find_stuck(tenant_ids: Iterable[int]) -> list[StuckRow]:
    """The most urgent first, and then the oldest, which puts each before those below it."""
    offered = list(Worker.live.offers())
    rows = SQL.rows("stuck", StuckRow, tenants=list(tenant_ids), offered=offered, patience=PATIENCE)
    urgency = {code: place for place, code in enumerate(get_args(StuckCode))}
    return sorted(rows, key=lambda row: (urgency[row.code], row.id))
