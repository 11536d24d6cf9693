"""From any public id to its page."""

import re

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from fanout_apps.console.pages import Request
from fanout_apps.tenants.models import ApiKey

PUBLIC_ID = re.compile(r"(fan|run|exe|apr)_[0-9a-f]{32}|key_[0-9a-f]{12}")
ROUTES = {
    "fan": "admin:fanout",
    "run": "admin:run",
    "exe": "admin:execution",
    "apr": "admin:approval",
}


def go(request: Request, public_id: str) -> HttpResponse:
    if not PUBLIC_ID.fullmatch(public_id):
        raise Http404
    if route := ROUTES.get(public_id.partition("_")[0]):
        return redirect(route, public_id)
    key = get_object_or_404(request.viewer.rows(ApiKey), public_id=public_id)
    return redirect("admin:tenant", request.viewer.tenants[key.tenant_id].name)
