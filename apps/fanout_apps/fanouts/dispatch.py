"""Creating fan-outs: admission, idempotency and the insert. All of the runs are made, or none."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, NoReturn
from uuid import UUID, uuid4

from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch
from fanout_apps.fanouts.catalog import INTERNAL, is_allowed, offered_to
from fanout_apps.fanouts.events import recording_refusals
from fanout_apps.fanouts.models import Capability, Fanout
from fanout_apps.fanouts.models.run import LOOKUPS
from fanout_apps.fanouts.queries import aggregate
from fanout_apps.fanouts.statements import SQL
from fanout_apps.tenants.callers import Caller, tenant_deleted
from fanout_platform.contracts.fanouts import (
    Aggregate,
    AggregateRequest,
    DispatchRequest,
    Task,
    WorkOptions,
)
from fanout_platform.contracts.jobs import LONGEST_JOB, SILENCE_SECONDS
from fanout_platform.contracts.limits import check_descendants, check_width, unknown_capability
from fanout_platform.data import payloads
from fanout_platform.data.schemas import check_input
from fanout_platform.db.transactions import locked, outside_callers_transaction
from fanout_platform.errors import Conflict, FanoutError
from fanout_platform.observability import tracing
from fanout_platform.sdk.caching import may_ask_for_cache

MOST_REMEMBERED = 2000
KEY_LIFETIME = timedelta(hours=24)
# Stored digests cover these options, in this order. Any other counts only where it is used.
ALWAYS_DIGESTED = (
    "name",
    "max_parallel",
    "timeout_seconds",
    "max_cost_usd",
    "idempotency_key",
    "parent_message_id",
)
DIGESTED_IF_USED = [name for name in WorkOptions.model_fields if name not in ALWAYS_DIGESTED]


class Allowance(NamedTuple):
    """An organization's limits, beside one of the capabilities that were asked for."""

    organization: str
    width: int
    depth: int
    descendants: int
    allowed: list[str]
    version: str  # of all the rows that were read
    id: int
    name: str | None
    input_schema: str
    requires_approval: bool
    is_cached: bool
    cache_per_task: bool

    def lookups_for(self, input_text: str) -> int:
        is_cached = may_ask_for_cache(input_text) if self.cache_per_task else self.is_cached
        return LOOKUPS if is_cached else 0


class Rules(NamedTuple):
    """What a tenant may dispatch of some capabilities."""

    limits: Allowance
    catalog: dict[str, Allowance]


@dataclass(frozen=True)
class Batch:
    """Tasks that have been admitted, as columns."""

    capability_ids: list[int]
    labels: list[str | None]
    inputs: str  # compact JSON, one to a line
    gated: bool = False  # some of them need an approval
    lookups: list[int] | None = None  # if some of them are cached
    rules: Rules | None = None  # if given, the insert confirms that they are still current

    def __len__(self) -> int:
        return len(self.labels)


class Placement(NamedTuple):
    """Where a new fan-out goes in its tree. By default it is a root."""

    depth: int = 1
    root: int | None = None
    parent_run: int | None = None
    ancestor_runs: Sequence[int] = ()
    dispatch_key: str | None = None
    awaited_by: int | None = None
    deadline: datetime | None = None
    paused: bool = False
    priority: int = 0
    below_stop_after: bool = False
    fresh: bool = False
    job_key: int | None = None


class NewFanout(NamedTuple):
    caller: Caller
    batch: Batch
    options: WorkOptions
    placement: Placement


class Inserted(NamedTuple):
    id: int
    uuid: UUID


class _RulesChanged(Exception):
    pass


_remembered: dict[tuple[int, frozenset[str]], Rules] = {}


def dispatch(caller: Caller, request: DispatchRequest) -> Aggregate | Watch[Aggregate]:
    with traced(caller, len(request.tasks)) as sender:
        fanout_id, created = _accept(sender, request)
    if created and request.tasks and not request.wait_seconds:
        return Aggregate.just_dispatched(fanout_id, len(request.tasks))
    read = AggregateRequest(
        fanout_id=fanout_id, wait_seconds=request.wait_seconds, max_bytes=request.max_bytes
    )
    return aggregate.aggregate(caller, read)


@contextmanager
def traced(caller: Caller, tasks: int) -> Iterator[Caller]:
    """A dispatch's span, and the caller whose runs go below it."""
    with tracing.dispatching(caller.traceparent, tasks) as parent:
        yield caller if parent == caller.traceparent else replace(caller, traceparent=parent)


def _accept(caller: Caller, request: DispatchRequest) -> tuple[str, bool]:
    """It starts from the rules that this process last read, and so takes one round trip."""
    tenant_id, names = caller.tenant_id, names_in(request.tasks)
    rules = _remembered.get((tenant_id, names)) or read_rules(tenant_id, names)
    with recording_refusals():
        while True:
            try:
                batch = admit_as_root(tenant_id, request.tasks, rules)
                return create_once(caller, replace(batch, rules=rules), request)
            except (FanoutError, _RulesChanged) as refusal:
                used, rules = rules, read_rules(tenant_id, names)
                if isinstance(refusal, FanoutError) and rules.limits.version == used.limits.version:
                    if earlier := accepted_before(request.tasks, request):
                        return earlier, False
                    raise


def names_in(tasks: list[Task]) -> frozenset[str]:
    return frozenset([task.capability_name for task in tasks])


def read_rules(tenant_id: int, names: frozenset[str], *, internal: bool = False) -> Rules:
    if not (rows := SQL.rows("rules", Allowance, tenant=tenant_id, names=list(names))):
        raise tenant_deleted()
    catalog = {
        row.name: row
        for row in rows
        if row.name
        and (is_allowed(row.name, row.allowed) or (internal and row.name.startswith(INTERNAL)))
    }
    rules = Rules(rows[0], catalog)
    if not internal and len(catalog) == len(names):
        if len(_remembered) >= MOST_REMEMBERED:
            _remembered.clear()
        _remembered[tenant_id, names] = rules
    return rules


def admit(tenant_id: int, tasks: list[Task], rules: Rules | None = None) -> Batch:
    """Check tasks against the catalog and the limit on width. The rules are read unless given."""
    limits, catalog = rules or read_rules(tenant_id, names_in(tasks))
    check_width(limits, len(tasks))
    capability_ids, inputs, size = [], [], 0
    for index, task in enumerate(tasks):
        entry = catalog.get(name := task.capability_name) or refuse_unknown(tenant_id, name, index)
        text = payloads.serialize_input(task.input, f"tasks[{index}].input")
        if (size := size + payloads.byte_size(text)) > payloads.MAX_REQUEST_BYTES:
            payloads.check_size(size, "The request", payloads.MAX_REQUEST_BYTES)
        check_input(entry.input_schema, text, index, name)
        capability_ids.append(entry.id)
        inputs.append(text)
    gated = any(entry.requires_approval for entry in catalog.values())
    lookups = None
    if any(entry.is_cached for entry in catalog.values()):
        entries = (catalog[task.capability_name] for task in tasks)
        lookups = list(map(Allowance.lookups_for, entries, inputs))
    labels = [task.label for task in tasks]
    return Batch(capability_ids, labels, "\n".join(inputs), gated, lookups)


def refuse_unknown(tenant_id: int, name: str, index: int = 0) -> NoReturn:
    raise unknown_capability(index, name, (each.name for each in offered_to(tenant_id)))


def admit_as_root(tenant_id: int, tasks: list[Task], rules: Rules | None = None) -> Batch:
    rules = rules or read_rules(tenant_id, names_in(tasks))
    batch = admit(tenant_id, tasks, rules)
    check_descendants(rules.limits, 0, len(batch))
    return batch


def new_root(
    caller: Caller, batch: Batch, options: WorkOptions, depth: int = 1, job_key: int | None = None
) -> NewFanout:
    placement = Placement(depth, priority=options.priority, job_key=job_key)
    return NewFanout(caller, batch, options, placement)


def create_once(
    caller: Caller,
    batch: Batch,
    options: WorkOptions,
    *,
    depth: int = 1,
    job_key: int | None = None,
) -> tuple[str, bool]:
    """The id of the root fan-out for this idempotency key, and whether this call made it."""
    while not (created := insert([new_root(caller, batch, options, depth, job_key)])[0]):
        if earlier := holder_of(options.idempotency_key):
            if earlier.body_digest != _digest(batch, options):
                raise Conflict(
                    "idempotency_conflict",
                    f"The idempotencyKey {options.idempotency_key!r} was used for "
                    f"{earlier.callers_id}, with another body. Use a new key for new work.",
                )
            return earlier.public_id, False
        if batch.rules:
            raise _RulesChanged
    return created, True


def accepted_before(tasks: list[Task], options: WorkOptions) -> str | None:
    """The id of the fan-out that this very request made, whatever the limits say by now."""
    if not (earlier := holder_of(options.idempotency_key)):
        return None
    used = dict(Capability.objects.filter(id__in=earlier.capability_ids).values_list("name", "id"))
    # An execution's whole body is one input, so it may be as large as a request.
    serialize = partial(
        payloads.serialize, what="input", max_bytes=payloads.MAX_REQUEST_BYTES, as_input=True
    )
    try:
        capability_ids = [used[task.capability_name] for task in tasks]
        inputs = "\n".join(serialize(task.input) for task in tasks)
    except (KeyError, FanoutError):  # it was not made of these tasks
        return None
    batch = Batch(capability_ids, [task.label for task in tasks], inputs)
    return earlier.public_id if earlier.body_digest == _digest(batch, options) else None


def _digest(batch: Batch, options: WorkOptions) -> str:
    """How long the caller waits is no part of the work."""
    settings = [getattr(options, name) for name in ALWAYS_DIGESTED]
    if used := {name for name in DIGESTED_IF_USED if getattr(options, name)}:
        settings.append(options.model_dump(mode="json", include=used, exclude_none=True))
    header = payloads.dumps([settings, batch.capability_ids, batch.labels])
    return hashlib.sha256(f"{header}\n{batch.inputs}".encode()).hexdigest()


def holder_of(key: str | None) -> Fanout | None:
    """The fan-out that has this key. One that has outlived the key gives it up here.

    A job never does, since its caller may come back for its records after any time.
    """
    holder = None if key is None else Fanout.objects.filter(idempotency_key=key).first()
    if not holder or not holder.ended_at or holder.is_job:
        return holder
    since = Now() - KEY_LIFETIME
    outlived = Fanout.objects.filter(id=holder.id, ended_at__isnull=False, created_at__lt=since)
    with outside_callers_transaction():
        was_forgotten = outlived.exclude(start_at__gte=since).update(idempotency_key=None)
    return None if was_forgotten else holder


def insert(fanouts: Sequence[NewFanout]) -> list[str | None]:
    """Write fan-outs with their runs, and give their ids.

    One is left out, with None, if its idempotency key is taken or its rules have changed.
    """
    by_uuid = {uuid4(): each for each in fanouts}
    described = json.dumps([_columns(*each) for each in by_uuid.items()], default=str)
    inputs = [each.batch.inputs for each in fanouts]
    # Only a dispatch that needs approvals pays for a transaction and more statements.
    with locked() if any(each.batch.gated for each in fanouts) else nullcontext():
        rows = SQL.rows("dispatch", Inserted, fanouts=described, inputs=inputs)
        for row in rows:
            if by_uuid[row.uuid].batch.gated:
                line_up(row.id)
    made = {row.uuid for row in rows}
    return [ids.fanout_id(uuid) if uuid in made else None for uuid in by_uuid]


def line_up(fanout_key: int, only: list[int] | None = None) -> None:
    """Hold the new or reopened runs that cannot start yet, and give every run its place.

    `only` names those runs, unless they are all of the fan-out's.
    """
    SQL.run("gate_runs", fanout=fanout_key, only=only)
    SQL.run("delay_runs", fanout=fanout_key)
    SQL.run("renumber", fanout=fanout_key, floor=0)


def _columns(uuid: UUID, fanout: NewFanout) -> dict[str, object]:
    caller, batch, options, placement = fanout
    distinct = sorted(set(batch.capability_ids))
    fresh = options.fresh or placement.fresh
    most_runs = LONGEST_JOB if placement.job_key else len(batch)
    columns = placement._asdict() | {
        "uuid": uuid.hex,
        "tenant": caller.tenant_id,
        "actor": caller.actor,
        "traceparent": caller.traceparent,
        "name": options.name,
        "parent_message_id": options.parent_message_id,
        "idempotency_key": options.idempotency_key,
        "body_digest": _digest(batch, options) if options.idempotency_key else None,
        "max_parallel": min(options.max_parallel or most_runs, most_runs),
        "open_for": placement.job_key and SILENCE_SECONDS,
        "timeout": options.timeout_seconds,
        "max_cost": options.max_cost_usd,
        "start_at": options.start_at,
        "delay": options.delay_seconds,
        "successes": options.stop_after and options.stop_after.successes,
        "failures": options.stop_after and options.stop_after.failures,
        "fresh": fresh,
        "lookups": None if fresh else batch.lookups,
        "total": len(batch),
        "capability_ids": distinct,
        # A column that is the same for every task is not sent.
        "capabilities": batch.capability_ids if len(distinct) > 1 else None,
        "labels": batch.labels if batch.labels.count(None) < len(batch) else None,
        "names": batch.rules and list(batch.rules.catalog),
        "version": batch.rules and batch.rules.limits.version,
    }
    return {name: value for name, value in columns.items() if value is not None}
