from django.db.models import Q
from django.http import HttpResponse

from fanout_apps.console.models import AuditRecord
from fanout_apps.console.pages import Request, newest_first, show


def audit(request: Request) -> HttpResponse:
    viewer = request.viewer
    records = AuditRecord.objects.select_related("organization")
    if not viewer.sees_all:
        own = Q(organization=None, actor=viewer.actor)
        records = records.filter(Q(organization__in=viewer.organizations) | own)
    return show(request, "audit", "Audit log", page=newest_first(request, records))
