"""What all pages share: the viewer, the frame around them, and paging."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Generic, TypeVar

from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect

from fanout_apps.console import logins
from fanout_apps.console.invisible import visible
from fanout_apps.console.navigation import sidebar
from fanout_apps.console.rendering import render
from fanout_apps.console.viewer import Viewer
from fanout_platform.db.connections import borrowed_connection, current, refusing_in_outages
from fanout_platform.db.transactions import without_atomic_requests
from fanout_platform.errors import FanoutError

PAGE_SIZE = 50
NOT_FOUND = "There is nothing with that id in your organizations. It may have been pruned."
M = TypeVar("M", bound=Model)
View = Callable[..., HttpResponse]
PART_CHARS = 32_000
TONES = {messages.SUCCESS: "completed", messages.WARNING: "waiting", messages.ERROR: "failed"}


class Request(HttpRequest):
    viewer: Viewer


def page(view: View) -> View:
    """A view for staff alone, whose refusals are pages that name the cause."""

    def with_viewer(request: Request, **arguments: Any) -> HttpResponse:
        request.viewer = Viewer(request.user)
        try:
            if "\0" in request.path or any("\0" in "".join(v) for _, v in request.GET.lists()):
                raise Http404  # PostgreSQL cannot hold a NUL, so nothing has one
            return view(request, **arguments)
        except Http404:
            return show(request, "problem", "Not found", status=404, detail=NOT_FOUND)
        except FanoutError as error:
            return show(request, "problem", "Refused", status=error.status, detail=error.detail)

    @login_not_required  # or LoginRequiredMiddleware would choose the login
    @wraps(view)
    def for_staff(request: Request, **arguments: Any) -> HttpResponse:
        try:
            with refusing_in_outages(current()):  # logins are read on the project's connection
                if not logins.is_staff(request):
                    if "HX-Request" in request.headers:  # a script's, which cannot log in
                        return HttpResponse(status=401)
                    return logins.ask_to_log_in(request, request.get_full_path())
            with borrowed_connection():
                return with_viewer(request, **arguments)
        except FanoutError as outage:
            return HttpResponse(outage.detail, content_type="text/plain", status=outage.status)

    return without_atomic_requests(never_cache(csrf_protect(for_staff)))


def show(
    request: Request, template: str, title: str, /, *, status: int = 200, **context: Any
) -> HttpResponse:
    notices = messages.get_messages(request)
    frame = {
        "title": title,
        "viewer": request.viewer,
        "sidebar": sidebar(request),
        "notices": [(str(each).split("\n"), TONES.get(each.level, "pending")) for each in notices],
        "password_change": logins.address_of("admin:password_change", "password_change"),
        "logout": logins.address_of("admin:logout", "logout"),
    }
    return render(request, f"console/{template}.html", frame | context, status=status)


def number(request: HttpRequest, name: str) -> int:
    """A position from the query string. Anything else is the start."""
    return whole_number(request.GET.get(name, ""))


def whole_number(given: str) -> int:
    return int(given) if given.isdecimal() and len(given) < 19 else 0


@dataclass
class Page(Generic[M]):
    rows: list[M]
    older: int | None
    below: int | None = None  # a search goes on under this index, in the middle of a large job


def newest_first(request: HttpRequest, rows: QuerySet[M]) -> Page[M]:
    found = list(from_cursor(request, rows)[: PAGE_SIZE + 1])
    return Page(found[:PAGE_SIZE], found[PAGE_SIZE - 1].pk if len(found) > PAGE_SIZE else None)


def from_cursor(request: HttpRequest, rows: QuerySet[M]) -> QuerySet[M]:
    before = number(request, "before")
    return (rows.filter(pk__lt=before) if before else rows).order_by("-pk")


def pretty(value: object) -> str:
    return visible(json.dumps(value, indent=2, ensure_ascii=False))
