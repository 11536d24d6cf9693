"""The catalog: workers write it, and dispatch reads it instead of importing their code."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TypeVar

from django.db.models import Q, QuerySet

from fanout_apps.fanouts.models import Allowance, Capability, Throttle, Worker
from fanout_apps.fanouts.queries.throughput import throughput_of
from fanout_apps.fanouts.statements import database_time
from fanout_apps.fanouts.transitions import token_rate
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Organization, Tenant
from fanout_platform.contracts.insight import CapabilitiesRequest, Catalog, CatalogEntry
from fanout_platform.contracts.workers import Declaration
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.sdk import capabilities as declarations

D = TypeVar("D", bound=declarations.Capability | Declaration)

# Executions' drivers and their private steps. Callers can neither see nor dispatch them.
INTERNAL = "agent.execution."
MODEL_TOKENS = "agent.model tokens"  # the limit key whose allowance all agents share
DJANGO_TASKS = f"{INTERNAL}task/"  # then a backend's alias and a queue
LONGEST_DESCRIPTION = 4000
# The options of a declaration that the catalog has a column for.
OPTIONS = [each.name for each in fields(declarations.Capability) if hasattr(Capability, each.name)]
TITLES = {
    "stages": "execution",
    "goal": "goal",
    "plan": "planner",
    "workload": "workload {}",
    "specialist": "specialist of {}",
    "changes": "change executor of {}",
}


def publish(
    declared: Collection[D], since: datetime | None = None, tenant: Tenant | None = None
) -> dict[int, D]:
    """Write these to the catalog, where the newest wins, and return them by their row's id.

    They date from `since`, when their supervisor started. So an old host that replaces a process
    during a deploy does not undo what a new host has declared. With a `tenant`, they and their
    limit keys are that tenant's own.
    """
    with locked((Lock.CATALOG, tenant.id if tenant else 0)):
        since = since or database_time()
        newer = dict(
            Capability.objects.filter(tenant=tenant, published_at__gt=since).values_list(
                "name", "id"
            )
        )
        by_id = {newer[each.name]: each for each in declared if each.name in newer}
        declared = [each for each in declared if each.name not in newer]
        keys = {each.limit_key for each in declared}
        throttles = {key: _throttle(key, tenant) for key in sorted(keys)}
        for each in declared:
            row, _ = Capability.objects.update_or_create(
                tenant=tenant,
                name=each.name,
                defaults={option: getattr(each, option) for option in OPTIONS}
                | {
                    "cache_edition": each.cache_edition,
                    "description": clip(each.description, LONGEST_DESCRIPTION),
                    "input_schema": payloads.dumps(each.input_schema),
                    "output_schema": payloads.dumps(each.output_schema),
                    "throttle": throttles[each.limit_key],
                    "published_at": since,
                },
            )
            by_id[row.id] = each
        for throttle in throttles.values():
            _share_limits(throttle)
    return by_id


def cache_editions(by_id: Mapping[int, D]) -> dict[str, str] | None:
    """For a worker's row."""
    return {
        str(key): each.cache_edition for key, each in by_id.items() if each.cache_edition
    } or None


def _throttle(key: str, tenant: Tenant | None) -> Throttle:
    """No tenant's name has a space, so no tenant can spell another's key."""
    key = f"{tenant.name} {key}" if tenant else key
    return Throttle.objects.get_or_create(key=key, defaults={"tenant": tenant})[0]


def _share_limits(throttle: Throttle) -> None:
    """The newest declaration of each limit holds for the key, and the strictest among equals."""
    sharing = list(throttle.capabilities.all())
    concurrencies = [(c.published_at, -c.concurrency) for c in sharing if c.concurrency]
    starts, seconds = _ruling_rate((c.published_at, c.rate) for c in sharing) or (None, None)
    Throttle.objects.filter(id=throttle.id).update(
        concurrency=-max(concurrencies)[1] if concurrencies else None,
        rate_starts=starts,
        rate_seconds=seconds,
        allowance=_allowance(throttle, sharing),
    )


def _allowance(throttle: Throttle, sharing: list[Capability]) -> Allowance | None:
    """Agents' token rate is a setting of workers, so an agent that is no longer served has none."""
    if agents := [each for each in sharing if _may_be_an_agent(each)]:
        newest = max(each.published_at for each in agents)
        sharing = [each for each in sharing if each not in agents or each.published_at == newest]
    if not (rate := _ruling_rate((each.published_at, each.token_rate) for each in sharing)):
        return None
    owner = Throttle.objects.get_or_create(key=MODEL_TOKENS)[0] if agents else throttle
    return token_rate.set_rate(owner, *rate)


def _ruling_rate(declared: Iterable[tuple[datetime, str | None]]) -> tuple[int, int] | None:
    rates = [(at, declarations.parse_rate(rate)) for at, rate in declared if rate]
    return max(rates, key=lambda each: (each[0], each[1][1] / each[1][0]))[1] if rates else None


def _may_be_an_agent(row: Capability) -> bool:
    return not row.tenant_id and is_built_in(row.name)


def is_built_in(name: str) -> bool:
    return name == "agent.run" or name.startswith(INTERNAL)


def usable_by(tenants: Collection[Tenant]) -> list[int]:
    """The keys of the capabilities that any of these tenants may run."""
    organizations = Organization.objects.filter(id__in={each.organization_id for each in tenants})
    grants = set(map(tuple, organizations.values_list("capabilities", flat=True)))
    rows = Capability.objects.filter(Q(tenant=None) | Q(tenant__in=tenants))
    return [
        key
        for key, name in rows.values_list("id", "name")
        if any(is_allowed(name, list(globs)) for globs in grants)
    ]


def is_allowed(name: str, globs: list[str]) -> bool:
    return not name.startswith(INTERNAL) and matches(name, globs)


def matches(name: str, globs: list[str]) -> bool:
    return not globs or any(fnmatchcase(name, glob) for glob in globs)


def visible_to(tenant_id: int) -> QuerySet[Capability]:
    """The installation's capabilities, and the tenant's own that none of those hides."""
    shared = Capability.objects.filter(tenant=None)
    return shared | Capability.objects.filter(tenant=tenant_id).exclude(
        name__in=shared.values("name")
    )


def offered_to(tenant_id: int, **filters: object) -> list[Capability]:
    globs = Organization.objects.get(tenants=tenant_id).capabilities
    rows = visible_to(tenant_id).filter(**filters).select_related("throttle").order_by("name")
    return [each for each in rows if is_allowed(each.name, globs)]


def capabilities(caller: Caller, request: CapabilitiesRequest) -> Catalog:
    offers = Worker.live.offers()
    limits = Organization.objects.get(tenants=caller.tenant_id)
    rows = offered_to(caller.tenant_id)
    entries = [
        CatalogEntry.from_row(
            row,
            input_schema=json.loads(row.input_schema),
            output_schema=json.loads(row.output_schema),
            workers=offers[row.id],
        )
        for row in rows
    ]
    catalog = Catalog(capabilities=entries, max_tasks=limits.max_tasks)
    if asked := next((row for row in rows if row.name == request.throughput_of), None):
        catalog.throughput = throughput_of(asked, limits)
    return catalog


def title_of(capability: str, fanout_name: str | None = None) -> str:
    """What people are shown for an internal capability. Any other is shown by its name."""
    if capability.startswith(DJANGO_TASKS):  # a task's fan-out is named after it
        queue = capability.removeprefix(DJANGO_TASKS).partition("/")[2]
        return f"task {fanout_name}" if fanout_name else f"task of the queue {queue}"
    if not capability.startswith(INTERNAL):
        return capability
    kind, _, workload = capability.removeprefix(INTERNAL).partition("/")
    return TITLES.get(kind, kind).format(workload)
