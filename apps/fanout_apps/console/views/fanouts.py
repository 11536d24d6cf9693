"""The list of fan-outs, with its search and filters."""

from datetime import timedelta
from typing import Any, get_args

from django import forms
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from fanout_apps.console.pages import Page, Request, newest_first, show
from fanout_apps.console.searching import SHOWN_RUNS, Found, search, whole_ids
from fanout_apps.console.stuck import among, stuck_fanouts
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.home import PUBLIC_ID
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.models.fanout import PARENT_LABEL, in_state
from fanout_platform.contracts.fanouts import UNFINISHED, FanoutStatus

HOUR, DAY, WEEK = (Now() - timedelta(hours=hours) for hours in (1, 24, 168))
STATUSES = (*get_args(FanoutStatus), "paused")
AGES = {
    "hour": ("Last hour", Q(created_at__gte=HOUR)),
    "day": ("Last 24 hours", Q(created_at__gte=DAY)),
    "week": ("Last 7 days", Q(created_at__gte=WEEK)),
    "over-hour": ("Over an hour old", Q(created_at__lt=HOUR)),
    "over-day": ("Over a day old", Q(created_at__lt=DAY)),
}


class Filters(forms.Form):
    q = forms.CharField(label="Search", required=False, max_length=255)
    status = forms.ChoiceField(required=False)
    tenant = forms.ChoiceField(required=False)
    capability = forms.ChoiceField(required=False)
    age = forms.ChoiceField(required=False)
    stuck = forms.BooleanField(required=False)

    def __init__(self, viewer: Viewer, given: QueryDict) -> None:
        super().__init__(given)
        names = dict.fromkeys(each.name for each in viewer.capabilities.values())
        for name, options in {
            "status": [(each, each.replace("_", " ")) for each in STATUSES],
            "tenant": [(each.name, each.name) for each in viewer.tenants.values()],
            "capability": [(name, name) for name in names],
            "age": [(key, label) for key, (label, _) in AGES.items()],
        }.items():
            field: Any = self.fields[name]
            field.choices = [("", f"Any {name}"), *options]
            field.widget.attrs["aria-label"] = name


def fanouts(request: Request) -> HttpResponse:
    viewer = request.viewer
    filters = Filters(viewer, request.GET)
    page: Page[Fanout] = Page([], None)
    stuck = stuck_fanouts(viewer)
    several: list[str] = []
    if filters.is_valid():
        chosen = filters.cleaned_data
        rows, text = _filtered(viewer, chosen), chosen["q"]
        if chosen["stuck"]:
            rows = rows.filter(among(stuck))
        if chosen["status"] == "paused":  # as a whole or in part
            rows = rows.filter(among(key for key, why in stuck.items() if why.code == "paused"))
        several = [text] if PUBLIC_ID.fullmatch(text) else whole_ids(viewer, text)
        if len(several) == 1:
            return redirect("fanout_console:go", several[0])
        page = search(request, rows, text) if text else newest_first(request, rows)
        if isinstance(page, Found) and (run := _the_run_meant(request, page, text)):
            return redirect("fanout_console:run", run)
    return show(
        request,
        "fanouts",
        "Fan-outs",
        filters=filters,
        page=page,
        several=several,
        shown_runs=SHOWN_RUNS,
        stuck=stuck,
        live=True,
    )


def _the_run_meant(request: Request, found: Found, text: str) -> str | None:
    """A search leads straight to a run if it is the only match, by its id or its whole label."""
    runs = [run for matches in found.runs.values() for run in matches]
    if len(runs) != 1 or len(found.rows) != 1 or "HX-Request" in request.headers:
        return None
    is_only_label = runs[0].label == text and not (found.older or request.GET.get("before"))
    return runs[0].public_id if is_only_label or runs[0].public_id.startswith(text) else None


def _filtered(viewer: Viewer, chosen: dict[str, Any]) -> QuerySet[Fanout]:
    rows = viewer.rows(Fanout).prefetch_related("root")
    # Nested fan-outs would bury their roots, so they show only when they may be what is sought.
    if chosen["q"] or chosen["capability"]:
        rows = rows.filter(depth__gte=1).annotate(parent_label=PARENT_LABEL)
    else:
        rows = rows.filter(depth=1)
    if (status := chosen["status"]) and status != "paused":
        rows = rows.filter(in_state(status), ended_at__isnull=status in UNFINISHED)
        rows = rows.exclude(paused=True, ended_at=None)
    if name := chosen["tenant"]:
        rows = rows.filter(tenant__in=[t.id for t in viewer.tenants.values() if t.name == name])
    if name := chosen["capability"]:
        keys = [each.id for each in viewer.capabilities.values() if each.name == name]
        rows = rows.filter(capability_ids__overlap=keys)
    return rows.filter(AGES[chosen["age"]][1]) if chosen["age"] else rows
