"""The API's routes, which the project's URLconf includes at its root or under a prefix."""

from collections.abc import Callable

from django.http import HttpResponseBase
from django.urls import URLPattern, path, re_path

from fanout_apps.api import views
from fanout_apps.api.openapi import SERVED
from fanout_apps.api.workers.views import WorkerView
from fanout_platform.contracts.workers import REGISTER


def _route(template: str) -> URLPattern:
    operations = {each.verb: each for each in SERVED if each.path == template}
    route = template.removeprefix("/").replace("{", "<").replace("}", ">")
    kind = WorkerView if template.startswith(REGISTER.path) else views.OperationView
    view: Callable[..., HttpResponseBase] = kind.as_view(operations=operations)
    return path(route, view)


# A fixed word comes before a placeholder that would match it too.
_templates = sorted(dict.fromkeys(each.path for each in SERVED), key=lambda p: "{" in p)

urlpatterns = [
    *map(_route, _templates),
    path("v1/openapi.json", views.OpenApiView.as_view()),
    path("metrics", views.PrometheusView.as_view()),
    path("healthz", views.HealthView.as_view(), name="fanout_health"),
    path("readyz", views.ReadinessView.as_view()),
    re_path(r"^mcp/?$", views.McpView.as_view()),
    re_path(r"^v1(?:/|$)", views.UnknownPathView.as_view()),
]
