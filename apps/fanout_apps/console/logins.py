"""Who may open the console. It has no login of its own, which could bypass the project's rules."""

from typing import Any
from urllib.parse import unquote

from django.apps import apps
from django.conf import settings
from django.contrib.admin import AdminSite
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, get_script_prefix, resolve, reverse


def is_staff(request: HttpRequest) -> bool:
    """The admin decides if there is one, since it may ask for more, such as a second factor."""
    user: Any = request.user
    if site := _admin_site():
        return site.has_permission(request)
    flags = (getattr(user, name, False) for name in ("is_staff", "is_superuser"))
    return bool(user.is_active and any(flags))


def _admin_site() -> AdminSite | None:
    """The one in the URLconf, which may be stricter than `admin.site`."""
    if not (address := address_of("admin:jsi18n")):
        return None
    view = resolve("/" + unquote(address).removeprefix(get_script_prefix())).func
    return view.admin_site  # type: ignore[attr-defined, no-any-return]


def ask_to_log_in(request: HttpRequest, then: str) -> HttpResponse:
    if admin_login := address_of("admin:login"):
        return redirect_to_login(then, admin_login)
    if request.user.is_authenticated:  # the project's login might send them straight back
        raise PermissionDenied("Fanout's console is for staff.")
    return redirect_to_login(then, resolve_url(settings.LOGIN_URL))


def locked_out() -> list[str]:
    """The names that failed logins have locked at some address. A project has its own rules."""
    if not (settings.FANOUT_STANDALONE and apps.is_installed("axes")):
        return []
    from fanout_apps.console.lockouts import locked_names

    return locked_names()


def address_of(*names: str) -> str | None:
    """That of the first of these routes that the project has."""
    for name in names:
        try:
            return reverse(name)
        except NoReverseMatch:
            continue
    return None
