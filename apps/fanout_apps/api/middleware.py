"""Which paths are the API's, and the two pieces of the console's middleware that must skip them."""

import re
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.conf import settings
from django.http import HttpRequest
from django.middleware.common import CommonMiddleware
from django.urls import NoReverseMatch, get_resolver
from django.utils.deprecation import MiddlewareMixin
from servestatic.middleware import ServeStaticMiddleware

from fanout_platform.defaults import API_PATHS
from fanout_platform.errors import FanoutError

_is_api_path = re.compile(API_PATHS).match


def is_api(path: str) -> bool:
    """`path` is as the URLconf sees it."""
    return path.startswith(mount_point()) and bool(_is_api_path(within_api(path)))


def within_api(path: str) -> str:
    return path.removeprefix(mount_point())


def mount_point() -> str:
    """Where the URLconf includes Fanout's, such as /fanout. It is empty at the root."""
    return _mount_point(settings.ROOT_URLCONF) or ""


def check_mounted() -> None:
    if _mount_point(settings.ROOT_URLCONF) is None:
        raise FanoutError(
            "wrong_settings",
            f"{settings.ROOT_URLCONF} lacks Fanout's routes. Add to its urlpatterns: "
            'path("fanout/", include("fanout_platform.urls"))',
        )


@cache
def _mount_point(urlconf: str) -> str | None:
    try:
        return f"/{get_resolver(urlconf).reverse('fanout_health')}".removesuffix("/healthz")
    except NoReverseMatch:
        return None


def path_prefix() -> str:
    return str(settings.FORCE_SCRIPT_NAME or "").rstrip("/")


class CommonExceptApi(CommonMiddleware):
    """The API makes no links, so it answers at any host name, such as a pod's address."""

    def process_request(self, request: HttpRequest) -> Any:
        return None if is_api(request.path_info) else super().process_request(request)


class StaticFilesExceptApi(MiddlewareMixin):
    """ServeStatic's middleware is async only, so Django would start an event loop for it in every
    API request."""

    def process_request(self, request: HttpRequest) -> Any:
        return None if is_api(request.path_info) else async_to_sync(_static_files())(request)


@cache
def _static_files() -> Any:
    async def no_such_file(request: HttpRequest) -> Any:
        return None

    return ServeStaticMiddleware(no_such_file)
