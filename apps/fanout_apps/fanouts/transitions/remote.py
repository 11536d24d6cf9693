"""Remote workers: registering them, and checking that each touches only what it holds."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from fanout_apps.fanouts.catalog import cache_editions, is_built_in, publish
from fanout_apps.fanouts.models import Capability, Worker
from fanout_apps.fanouts.statements import SQL, database_time
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.settle import Parking
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import ApiKey, Tenant
from fanout_platform.contracts.base import Role
from fanout_platform.contracts.journal import repeated
from fanout_platform.contracts.workers import (
    MAX_CATALOG_BYTES,
    MOST_CAPABILITIES,
    Registered,
    RegisterRequest,
)
from fanout_platform.data import payloads
from fanout_platform.db.statements import NoRow, Query
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Conflict, LimitExceeded, NotFound

ROOM_CHANNEL = "fanout_room"


class RemoteWorker(NamedTuple):
    id: UUID
    tenant_id: int
    key_id: str
    slots: int
    isolated: bool
    gated_ids: list[int]  # by its own declarations, whatever the catalog says by now
    cached_ids: list[int]
    capability_ids: list[int]
    names: list[str]
    throttle_ids: list[int]
    is_limited: bool


class OwnWorkers(NamedTuple):
    ids: list[UUID]
    now: datetime


class Holding(NamedTuple):
    id: int
    attempts: int
    overdue_timeout: float | None
    stopping: bool


class Standings(NamedTuple):
    each: list[str | None]  # "stopping", "lookup", or the status of the run


class Dispatcher(NamedTuple):
    id: int
    secret: int
    traceparent: str | None


class LogEnd(NamedTuple):
    run: int
    attempt: int
    end: int


class RunKey(NamedTuple):
    run: int


def register(caller: Caller, request: RegisterRequest) -> Registered:
    tenant = Tenant.objects.get(id=caller.tenant_id)
    with locked((Lock.CATALOG, tenant.id)):
        if Worker.objects.filter(id=request.worker_id).exists():
            raise repeated("This workerId")
        hidden = _check_names(tenant, {each.name for each in request.capabilities})
        now = database_time()  # a later time would shut out every deploy until then
        by_id = publish(request.capabilities, min(request.since or now, now), tenant)
        [size] = SQL.column("schema_bytes", int, tenant=tenant.id)
        payloads.check_size(size, "The sum of this tenant's schemas", MAX_CATALOG_BYTES)
        Worker.objects.create(
            id=request.worker_id,
            name=request.name,
            capability_ids=list(by_id),
            cache_editions=cache_editions(by_id),
            slots=request.slots,
            tenant=tenant,
            key_id=caller.actor,
            gated_ids=[key for key, each in by_id.items() if each.requires_approval],
            isolated=request.isolated,
        )
    return Registered(lease_seconds=settings.FANOUT_LEASE_SECONDS, hidden=hidden)


def _check_names(tenant: Tenant, names: set[str]) -> list[str]:
    """Gives those that the installation took after the tenant. Their queued runs must still end."""
    own = set(Capability.objects.filter(tenant=tenant).values_list("name", flat=True))
    shared = Capability.objects.filter(tenant=None, name__in=names)
    taken = {*shared.values_list("name", flat=True), *filter(is_built_in, names)}
    if refused := sorted(taken - own):
        raise Conflict(
            "capability_taken",
            f"{refused[0]} is the name of one of the installation's capabilities, which a remote "
            "worker cannot replace. Give yours another name.",
        )
    if len(own | names) > MOST_CAPABILITIES:
        raise LimitExceeded(
            "capabilities_exceeded",
            f"A tenant's workers may declare {MOST_CAPABILITIES:,} names in all. Reuse a name.",
        )
    return sorted(taken)


def unknown_worker() -> NotFound:
    return NotFound("unknown_worker", "This key has no such worker. Register with a new workerId.")


def find(worker: UUID, key_id: str) -> Query[RemoteWorker]:
    return SQL.query("remote_worker", RemoteWorker, worker=worker, key=key_id)


def workers_of_key(workers: list[UUID], key_id: str) -> Query[OwnWorkers]:
    return SQL.query("workers_of_key", OwnWorkers, workers=workers, key=key_id)


def begin_claim(worker: UUID, number: int) -> Query[NoRow]:
    """Gives a row unless the worker has retired, or has sent this number or a higher one."""
    return SQL.query("begin_claim", NoRow, worker=worker, number=number)


def may_go_on_claiming(worker: UUID, number: int) -> Query[NoRow]:
    """Gives a row while this is the latest claim of a worker that is alive, with a valid key."""
    lease = settings.FANOUT_LEASE_SECONDS
    return SQL.query("may_go_on_claiming", NoRow, worker=worker, number=number, lease=lease)


def holdings(worker: UUID) -> Query[Holding]:
    return SQL.query("holdings", Holding, workers=[worker])


def standings(worker: UUID, keys: Sequence[AttemptKey]) -> Query[Standings]:
    runs, attempts = map(list, zip(*keys, strict=True))
    return SQL.query("standings", Standings, worker=worker, runs=runs, attempts=attempts)


def dispatchers(runs: list[int]) -> Query[Dispatcher]:
    return SQL.query("dispatchers", Dispatcher, runs=runs)


def log_ends(keys: Sequence[AttemptKey]) -> Query[LogEnd]:
    runs, attempts = map(list, zip(*keys, strict=True))
    return SQL.query("log_ends", LogEnd, runs=runs, attempts=attempts)


def may_park(parkings: Sequence[Parking]) -> Query[RunKey]:
    asked = [{"run": each.run, "fanout": each.awaited, "waits": each.waits} for each in parkings]
    return SQL.query("may_park", RunKey, asked=json.dumps(asked, default=str))


def announce_room(worker: RemoteWorker) -> Query[NoRow]:
    """Tell other web processes that a worker's runs have left places under a limit."""
    notice = f"{worker.tenant_id} {worker.id}"
    return SQL.query("announce_room", NoRow, channel=ROOM_CHANNEL, notice=notice)


def cut_leases(key: ApiKey) -> None:
    """Halve what is left of a revoked key's leases, so that a sweep frees its runs within one."""
    if key.role == Role.WORKER:
        SQL.run("cut_leases", key=key.public_id)
