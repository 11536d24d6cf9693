"""The catalog, and each capability with its schemas, its options and how it has fared."""

import json
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

from django.db.models import Count
from django.db.models.functions import Now
from django.http import Http404, HttpResponse

from fanout_apps.console.pages import PART_CHARS, Request, pretty, show
from fanout_apps.console.stuck import among
from fanout_apps.console.viewer import PAYLOADS, Viewer
from fanout_apps.fanouts.catalog import is_allowed
from fanout_apps.fanouts.models import Capability, Fanout, Run, Throttle, Worker
from fanout_apps.tenants.models import Tenant

# Runs have no index by capability, so a sample is read from the latest fan-outs that have it.
SEARCHED_FANOUTS, SAMPLED_FANOUTS, SAMPLED_RUNS = 20_000, 500, 2000
# Runs end roughly in order. This is how far past the count of those that have ended it looks.
LEAD = 100
SHOWN_FAILURES, SHOWN_FANOUTS = 10, 6


@dataclass(frozen=True)
class Sample:
    ended: int
    counts: dict[str, int]  # by status
    cached: int
    seconds: dict[str, float]  # that completed runs took, by the name of the quantile
    failures: list[Run]


def capabilities(request: Request) -> HttpResponse:
    running = request.viewer.rows(Run).filter(status="running")
    return show(
        request,
        "capabilities",
        "Capabilities",
        live=True,
        workers=dict(Worker.live.offers()),
        running=dict(running.values_list("capability").annotate(Count("id"))),
        held=set(Throttle.objects.filter(hold_until__gt=Now()).values_list("id", flat=True)),
    )


def capability(request: Request, key: int) -> HttpResponse:
    viewer = request.viewer
    if key not in viewer.capabilities:
        raise Http404
    row = Capability.objects.select_related("throttle__allowance").get(id=key)
    others = [each for each in viewer.capabilities.values() if each.id != key]
    is_hidden = any(each.name == row.name and not each.tenant_id for each in others)
    fanouts = _latest_fanouts(viewer, row)
    shown = viewer.rows(Fanout).filter(id__in=[each.id for each in fanouts[:SHOWN_FANOUTS]])
    return show(
        request,
        "capability",
        row.name,
        live=True,
        capability=row,
        is_hidden=is_hidden,
        operable=[] if is_hidden else _where_it_may_be_dispatched(viewer, row),
        workers=Worker.live.filter(capability_ids__contains=[key]).count(),
        is_held=Throttle.objects.filter(id=row.throttle_id, hold_until__gt=Now()).exists(),
        sharing=[each for each in others if each.throttle_id == row.throttle_id],
        schemas={"Input": _shown(row.input_schema), "Output": _shown(row.output_schema)},
        sample=_sample(row, fanouts),
        fanouts=shown.select_related("root").order_by("-id"),
    )


def _where_it_may_be_dispatched(viewer: Viewer, row: Capability) -> list[Tenant]:
    return [
        tenant
        for tenant in viewer.tenants_where("operate")
        if row.tenant_id in (None, tenant.id)
        and is_allowed(row.name, viewer.organizations[tenant.organization_id].capabilities)
    ]


def _shown(schema: str) -> str | None:
    text = None if schema == "{}" else pretty(json.loads(schema))
    if text and len(text) > PART_CHARS:
        return f"{text[:PART_CHARS]}…\n\nFor all of it, run: fanout capabilities --json"
    return text


def _latest_fanouts(viewer: Viewer, row: Capability) -> list[Fanout]:
    latest = viewer.rows(Fanout).order_by("-id")
    floor = latest.values_list("id", flat=True)[SEARCHED_FANOUTS:].first() or 0
    having = latest.filter(id__gt=floor, capability_ids__contains=[row.id])
    return list(having.only("total", "completed", "failed", "cancelled")[:SAMPLED_FANOUTS])


def _sample(row: Capability, fanouts: list[Fanout]) -> Sample:
    spans = (each.span(0, min(each.ended + LEAD, each.total)) for each in fanouts if each.ended)
    backwards = (reversed(range(span["first"], span["after"])) for span in spans)
    keys = islice(chain.from_iterable(backwards), SAMPLED_RUNS)
    ended = Run.all_tenants.filter(among(keys), capability=row, completed_at__isnull=False)
    runs = list(ended.values_list("status", "cached", "started_at", "completed_at"))
    times = sorted(
        (end - start).total_seconds()
        for status, cached, start, end in runs
        if status == "completed" and not cached and start and end
    )
    quantiles = {"Median time": 0.5, "95th percentile": 0.95, "Longest": 1} if times else {}
    failures = ended.filter(status="failed").defer(*PAYLOADS).order_by("-completed_at", "-id")
    return Sample(
        ended=len(runs),
        counts=dict(Counter(status for status, *_ in runs).most_common()),
        cached=sum(cached for _, cached, *_ in runs),
        seconds={name: times[round(at * (len(times) - 1))] for name, at in quantiles.items()},
        failures=list(failures[:SHOWN_FAILURES]),
    )
