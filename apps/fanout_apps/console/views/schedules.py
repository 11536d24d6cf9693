"""Schedules, each with its next time, its last outcome and the work that it has started."""

from django.db.models import OuterRef, Subquery
from django.http import HttpResponse

from fanout_apps.console.actions.schedules import terms_of
from fanout_apps.console.pages import PART_CHARS, Page, Request, newest_first, show
from fanout_apps.executions.models import Execution
from fanout_apps.fanouts.models import Event, Fanout
from fanout_apps.fanouts.models.fanout import BY_SCHEDULE
from fanout_apps.schedules.models import Schedule
from fanout_apps.schedules.operations import described


def schedules(request: Request) -> HttpResponse:
    viewer = request.viewer
    rows = viewer.rows(Schedule).defer("body")
    if sought := request.GET.get("name"):
        rows = rows.filter(name__icontains=sought)
    page = newest_first(request, rows)
    return show(
        request,
        "schedules",
        "Schedules",
        live=True,
        page=page,
        schedules=list(zip(page.rows, described(page.rows), strict=True)),
        operable=viewer.tenants_where("operate"),
    )


def schedule(request: Request, tenant: str, name: str) -> HttpResponse:
    row = request.viewer.schedule(tenant, name)
    body = terms_of(row)["body"]
    return show(
        request,
        "schedule",
        name,
        live=True,
        row=row,
        schedule=described([row])[0],
        target=f"{name} in {tenant}",
        may_operate=request.viewer.may_in("operate", row.tenant_id),
        page=_firings(request, row),
        body=body[:PART_CHARS],
        body_is_cut=len(body) > PART_CHARS,
    )


def _firings(request: Request, row: Schedule) -> Page[Fanout]:
    fired = Event.all_tenants.filter(fanout=OuterRef("id"), kind="agent.schedule.fired")
    started = Fanout.all_tenants.filter(
        tenant=row.tenant_id,
        dispatched_by=row.caller.actor,
        dispatched_by__startswith=BY_SCHEDULE,  # it lets the planner use the index of firings
        parent_run=None,
    )
    cause = Subquery(fired.order_by("id").values("data")[:1])
    page: Page[Fanout] = newest_first(request, started.annotate(cause=cause))
    executions = Execution.all_tenants.in_bulk([each.id for each in page.rows if not each.depth])
    for each in page.rows:
        each.state = executions.get(each.id, each).state
    return page
