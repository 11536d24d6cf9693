from django.urls import path

from fanout_apps.console.pages import View, page
from fanout_apps.console.views import (
    acting,
    approvals,
    audit,
    executions,
    fanout,
    fanouts,
    fleet,
    going,
    graph,
    home,
    metrics,
    run,
    tenants,
)

PAGES: list[tuple[str, View, str]] = [
    ("", home.home, "index"),
    ("charts/", metrics.drawn_charts, "charts"),
    ("go/<str:public_id>", going.go, "go"),
    ("act/<slug:name>/", acting.act, "act"),
    ("fanouts/", fanouts.fanouts, "fanouts"),
    ("fanouts/<str:public_id>/", fanout.fanout, "fanout"),
    ("fanouts/<str:public_id>/conflicts/", fanout.conflicts, "conflicts"),
    ("fanouts/<str:public_id>/graph/", graph.graph, "graph"),
    ("metrics/", metrics.metrics, "metrics"),
    ("runs/<str:public_id>/", run.run, "run"),
    ("runs/<str:public_id>/part/<slug:name>/", run.part, "part"),
    ("executions/", executions.executions, "executions"),
    ("executions/<str:public_id>/", executions.execution, "execution"),
    ("approvals/", approvals.approvals, "approvals"),
    ("approvals/<str:public_id>/", approvals.approval, "approval"),
    ("workers/", fleet.workers, "workers"),
    ("capabilities/", fleet.capabilities, "capabilities"),
    ("tenants/", tenants.tenants, "tenants"),
    ("tenants/<path:name>/", tenants.tenant, "tenant"),
    ("audit/", audit.audit, "audit"),
]
ROUTES = [path(route, page(view), name=name) for route, view, name in PAGES]
