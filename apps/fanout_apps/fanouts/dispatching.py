"""Creating fan-outs: all of their runs or none, and once however often it is asked."""

import hashlib
from contextlib import nullcontext
from datetime import timedelta
from typing import Any

from django.db.models.functions import Now

from fanout_apps.fanouts import aggregates, ids
from fanout_apps.fanouts.admission import Batch, admit
from fanout_apps.fanouts.events import recording_refusals
from fanout_apps.fanouts.later import Watch
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller
from fanout_platform import payloads, tracing
from fanout_platform.contracts.fanouts import (
    Aggregate,
    AggregateRequest,
    DispatchOptions,
    DispatchRequest,
)
from fanout_platform.database import locked
from fanout_platform.errors import Conflict
from fanout_platform.limits import check_descendants

KEY_LIFETIME = timedelta(hours=24)
AS_ROOT: dict[str, Any] = {
    "root": None,
    "parent_run": None,
    "dispatch_key": None,
    "ancestor_runs": [],
    "depth": 1,
    "deadline": None,
    "paused": False,
}


def dispatch(caller: Caller, request: DispatchRequest) -> Aggregate | Watch[Aggregate]:
    with recording_refusals():
        batch = admit(caller.tenant_id, request.tasks)
        check_descendants(batch.limits, 0, len(batch))
    fanout_id, created = create_once(caller, batch, request)
    if created and batch and not request.wait_seconds:
        return aggregates.just_dispatched(fanout_id, len(batch))
    read = AggregateRequest(
        fanout_id=fanout_id, wait_seconds=request.wait_seconds, max_bytes=request.max_bytes
    )
    return aggregates.aggregate(caller, read)


def create_once(
    caller: Caller, batch: Batch, options: DispatchOptions, **placement: Any
) -> tuple[str, bool]:
    """The id of the fan-out for this idempotency key, and whether this call made it."""
    digest = _digest(batch, options) if options.idempotency_key else None
    while not (created := insert(caller, batch, options, body_digest=digest, **placement)):
        same_key = Fanout.objects.filter(idempotency_key=options.idempotency_key)
        forgotten = same_key.filter(ended_at__isnull=False, created_at__lt=Now() - KEY_LIFETIME)
        if not forgotten.update(idempotency_key=None) and (earlier := same_key.first()):
            if earlier.body_digest != digest:
                raise Conflict(
                    "idempotency_conflict",
                    f"The idempotencyKey {options.idempotency_key!r} was used for "
                    f"{earlier.callers_id}, with another body. Use a new key for new work.",
                )
            return earlier.public_id, False
    return created, True


def insert(caller: Caller, batch: Batch, options: DispatchOptions, **placement: Any) -> str | None:
    """Write a fan-out and its runs, as a root unless `placement` says otherwise."""
    # Only a dispatch that needs approvals pays for a transaction and a second statement.
    transaction = locked() if batch.gated else nullcontext()
    with tracing.dispatching(caller.traceparent, len(batch)) as traceparent, transaction:
        rows = _insert(caller, batch, options, {"traceparent": traceparent, **placement})
        if rows and batch.gated:
            line_up(rows[0].id)
    return ids.fanout_id(rows[0].uuid) if rows else None


def line_up(fanout_key: int) -> None:
    """Hold the new or reopened runs that need an approval, and give every run its place."""
    SQL.run("gate_runs", fanout=fanout_key)
    SQL.run("renumber", fanout=fanout_key, floor=0)


def _insert(
    caller: Caller, batch: Batch, options: DispatchOptions, placement: dict[str, Any]
) -> list[Any]:
    distinct = sorted(set(batch.capability_ids))
    return SQL.run(
        "dispatch",
        tenant=caller.tenant_id,
        actor=caller.actor,
        name=options.name,
        parent_message_id=options.parent_message_id,
        idempotency_key=options.idempotency_key,
        max_parallel=min(options.max_parallel or len(batch), len(batch)),
        timeout=options.timeout_seconds,
        max_cost=options.max_cost_usd,
        total=len(batch),
        distinct_capabilities=distinct,
        inputs=batch.inputs,
        # A column that says nothing is not sent.
        capabilities=batch.capability_ids if len(distinct) > 1 else None,
        labels=batch.labels if batch.labels.count(None) < len(batch) else None,
        **AS_ROOT | {"body_digest": None} | placement,
    )


def _digest(batch: Batch, options: DispatchOptions) -> str:
    """How long the caller waits is no part of the work."""
    settings = [
        getattr(options, name) for name in DispatchOptions.model_fields if name != "wait_seconds"
    ]
    header = payloads.dumps([settings, batch.capability_ids, batch.labels])
    return hashlib.sha256(f"{header}\n{batch.inputs}".encode()).hexdigest()
