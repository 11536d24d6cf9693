"""The routes that the gateway serves itself."""

from django.urls import URLPattern, path

from fanout_apps.api import public
from fanout_apps.api.scraping import Scrape
from fanout_apps.api.views import OperationView
from fanout_platform.contracts import OPERATIONS


def _route(template: str) -> URLPattern:
    operations = {each.verb: each for each in OPERATIONS if each.path == template}
    route = template.removeprefix("/").replace("{", "<").replace("}", ">")
    return path(route, OperationView.as_view(operations=operations))


# A fixed word comes before a placeholder that would match it too.
_templates = sorted(dict.fromkeys(each.path for each in OPERATIONS), key=lambda p: "{" in p)

urlpatterns = [
    *map(_route, _templates),
    path("v1/openapi.json", public.OpenApi.as_view()),
    path("metrics", Scrape.as_view()),
    path("healthz", public.Health.as_view()),
    path("readyz", public.Readiness.as_view()),
]
