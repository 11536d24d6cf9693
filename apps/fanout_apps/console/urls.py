"""The console's pages, and under Fanout's own settings the admin's behind them."""

from django.conf import settings
from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse
from django.urls import path, re_path, reverse

from fanout_apps.console import logins, rendering
from fanout_apps.console.pages import View, page
from fanout_apps.console.views import (
    access,
    acting,
    capabilities,
    executions,
    failures,
    fanout,
    fanouts,
    fleet,
    graph,
    home,
    metrics,
    payloads,
    questions,
    schedules,
)

PAGES: list[tuple[str, View, str]] = [
    ("", home.home, "index"),
    ("charts/", metrics.drawn_charts, "charts"),
    ("go/<str:public_id>", home.go, "go"),
    ("act/<slug:name>/", acting.act, "act"),
    ("fanouts/", fanouts.fanouts, "fanouts"),
    ("fanouts/<str:public_id>/", fanout.fanout, "fanout"),
    ("fanouts/<str:public_id>/conflicts/", fanout.conflicts, "conflicts"),
    ("fanouts/<str:public_id>/graph/", graph.graph, "graph"),
    ("fanouts/<str:public_id>/failures/<slug:cause>/", failures.failures, "failures"),
    ("metrics/", metrics.metrics, "metrics"),
    ("runs/<str:public_id>/", fanout.run, "run"),
    ("runs/<str:public_id>/part/<slug:name>/", payloads.part, "part"),
    ("executions/", executions.executions, "executions"),
    ("executions/<str:public_id>/", executions.execution, "execution"),
    ("schedules/", schedules.schedules, "schedules"),
    ("schedules/<path:tenant>/<str:name>/", schedules.schedule, "schedule"),
    ("approvals/", executions.approvals, "approvals"),
    ("approvals/<str:public_id>/", executions.approval, "approval"),
    ("approvals/<str:public_id>/proposal/", payloads.proposal, "proposal"),
    ("questions/", questions.questions, "questions"),
    ("workers/", fleet.workers, "workers"),
    ("holds/", fleet.holds, "holds"),
    ("capabilities/", capabilities.capabilities, "capabilities"),
    ("capabilities/<int:key>/", capabilities.capability, "capability"),
    ("tenants/", access.tenants, "tenants"),
    ("tenants/<path:name>/", access.tenant, "tenant"),
    ("staff/", access.staff, "staff"),
    ("audit/", access.audit, "audit"),
]


@login_not_required
def login(request: HttpRequest) -> HttpResponse:
    return logins.ask_to_log_in(request, reverse("fanout_console:index"))


_routes = [
    *(path(route, page(view), name=name) for route, view, name in PAGES),
    re_path(r"^static/(?P<package>console|unfold)/(?P<path>.+)$", rendering.file, name="file"),
]
urlpatterns = [path("", (_routes, "fanout_console", "fanout_console"))]

if settings.FANOUT_STANDALONE:
    from fanout_apps.console.staff_admin import register

    register()
    urlpatterns.append(path("", admin.site.urls))
else:
    _routes.append(path("login/", login))
