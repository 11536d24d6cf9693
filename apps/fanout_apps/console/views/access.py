"""Tenants with their keys and webhooks, staff, and the audit log."""

from datetime import UTC, datetime
from functools import reduce
from operator import or_

from django.db.models import Q
from django.http import HttpResponse

from fanout_apps.console import logins
from fanout_apps.console.models import AuditRecord
from fanout_apps.console.pages import PAGE_SIZE, Request, newest_first, number, show
from fanout_apps.telemetry import webhooks
from fanout_apps.tenants.models import ApiKey

SEARCHED = ("actor", "action", "target", "outcome")
MOST_WORDS = 10


def tenants(request: Request) -> HttpResponse:
    sought, start = request.GET.get("name", "").lower(), number(request, "from")
    found = [each for each in request.viewer.tenants.values() if sought in each.name.lower()]
    end = start + PAGE_SIZE
    return show(
        request,
        "tenants",
        "Tenants",
        tenants=found[start:end],
        next_tenant=end if end < len(found) else None,
    )


def tenant(request: Request, name: str) -> HttpResponse:
    viewer = request.viewer
    row = viewer.tenant(name)
    hooks = webhooks.list_all(name)
    return show(
        request,
        "tenant",
        name,
        tenant=row,
        organization=viewer.organizations[row.organization_id],
        may_manage=viewer.may_in("manage", row.id),
        page=newest_first(request, viewer.rows(ApiKey).filter(tenant=row)),
        webhooks=hooks,
        live=any(each.undelivered for each in hooks),
        now=datetime.now(UTC),
    )


def staff(request: Request) -> HttpResponse:
    page = newest_first(request, request.viewer.staff())
    locked = logins.locked_out()[:PAGE_SIZE] if request.viewer.sees_all else []
    return show(request, "staff", "Staff", page=page, locked=locked)


def audit(request: Request) -> HttpResponse:
    viewer = request.viewer
    records = AuditRecord.objects.select_related("organization")
    if not viewer.sees_all:
        own = Q(organization=None, actor=viewer.actor)
        records = records.filter(Q(organization__in=viewer.organizations) | own)
    for word in request.GET.get("q", "").split()[:MOST_WORDS]:
        records = records.filter(reduce(or_, (Q((f"{c}__icontains", word)) for c in SEARCHED)))
    if name := request.GET.get("organization"):
        records = records.filter(organization=viewer.organization(name))
    if request.GET.get("refused"):
        records = records.filter(refused=True)
    return show(request, "audit", "Audit log", page=newest_first(request, records))
