"""The list of fan-outs, with its search and filters."""

from datetime import timedelta
from itertools import accumulate
from typing import Any, get_args

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Now
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from fanout_apps.console.pages import PAGE_SIZE, Page, Request, from_cursor, newest_first, show
from fanout_apps.console.stuck import among, stuck_fanouts
from fanout_apps.console.viewer import Viewer
from fanout_apps.console.views.home import PUBLIC_ID
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.models.fanout import in_state
from fanout_platform.contracts.fanouts import UNFINISHED, FanoutStatus

# Labels have no index, so one page of a search reads at most this much.
SEARCHED_FANOUTS, SEARCHED_RUNS = 5_000, 100_000
HOUR, DAY, WEEK = (Now() - timedelta(hours=hours) for hours in (1, 24, 168))
AGES = {
    "hour": ("Last hour", Q(created_at__gte=HOUR)),
    "day": ("Last 24 hours", Q(created_at__gte=DAY)),
    "week": ("Last 7 days", Q(created_at__gte=WEEK)),
    "over-hour": ("Over an hour old", Q(created_at__lt=HOUR)),
    "over-day": ("Over a day old", Q(created_at__lt=DAY)),
}


class Filters(forms.Form):
    q = forms.CharField(required=False, max_length=255)
    status = forms.ChoiceField(required=False)
    tenant = forms.ChoiceField(required=False)
    capability = forms.ChoiceField(required=False)
    age = forms.ChoiceField(required=False)
    stuck = forms.BooleanField(required=False)

    def __init__(self, viewer: Viewer, given: QueryDict) -> None:
        super().__init__(given)
        for name, options in {
            "status": [(each, each.replace("_", " ")) for each in get_args(FanoutStatus)],
            "tenant": [(each.name, each.name) for each in viewer.tenants.values()],
            "capability": [
                *{each.name: each.name for each in viewer.capabilities.values()}.items()
            ],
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
    if filters.is_valid():
        chosen = filters.cleaned_data
        if PUBLIC_ID.fullmatch(chosen["q"]):
            return redirect("fanout_console:go", chosen["q"])
        rows = _filtered(viewer, chosen)
        if chosen["stuck"]:
            rows = rows.filter(among(stuck))
        page = _search(request, rows, chosen["q"]) if chosen["q"] else newest_first(request, rows)
    return show(request, "fanouts", "Fan-outs", filters=filters, page=page, stuck=stuck, live=True)


def _filtered(viewer: Viewer, chosen: dict[str, Any]) -> QuerySet[Fanout]:
    rows = viewer.rows(Fanout).prefetch_related("root")
    # Nested fan-outs would bury their roots, so they show only when they may be what is sought.
    rows = (
        rows.filter(depth__gte=1) if chosen["q"] or chosen["capability"] else rows.filter(depth=1)
    )
    if status := chosen["status"]:
        rows = rows.filter(in_state(status), ended_at__isnull=status in UNFINISHED)
    if name := chosen["tenant"]:
        rows = rows.filter(tenant__in=[t.id for t in viewer.tenants.values() if t.name == name])
    if name := chosen["capability"]:
        keys = [each.id for each in viewer.capabilities.values() if each.name == name]
        rows = rows.filter(capability_ids__overlap=keys)
    return rows.filter(AGES[chosen["age"]][1]) if chosen["age"] else rows


def _search(request: Request, rows: QuerySet[Fanout], text: str) -> Page[Fanout]:
    """Find exact names and references of any age, and partial ones among the next fan-outs."""
    sizes = list(from_cursor(request, rows).values_list("id", "total")[: SEARCHED_FANOUTS + 1])
    runs_before = accumulate((total for _, total in sizes), initial=0)
    stretch = [
        key
        for (key, _), before in zip(sizes[:SEARCHED_FANOUTS], runs_before, strict=False)
        if before < SEARCHED_RUNS
    ]
    floor = stretch[-1] if stretch else 0
    first = OuterRef("id") * ids.first_run_key(1)
    labelled = Run.all_tenants.filter(
        id__gte=first, id__lt=first + OuterRef("total"), label__icontains=text
    )
    near = Q(name__icontains=text) | Q(parent_message_id__icontains=text) | Exists(labelled)
    recent = newest_first(request, rows.filter(near, id__gte=floor))
    if recent.older or len(stretch) == len(sizes):
        return recent
    exact = rows.filter(Q(name=text) | Q(parent_message_id=text), id__lt=floor)
    return Page([*recent.rows, *newest_first(request, exact).rows][:PAGE_SIZE], floor)
