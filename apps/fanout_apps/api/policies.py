"""The API's DRF policies: authentication, permission, throttling, parsing, rendering and errors.

They refuse by raising `FanoutError`, so that REST gives the same codes as every other interface.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import IO, Any

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest
from django.utils.crypto import constant_time_compare
from rest_framework.authentication import BaseAuthentication
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.permissions import BasePermission
from rest_framework.renderers import BaseRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.throttling import BaseThrottle

from fanout_apps.api.key_rates import count_request
from fanout_apps.api.middleware import within_api
from fanout_apps.api.replies import PROBLEM_JSON, encode, problem_headers, public_error
from fanout_apps.api.screening import screen
from fanout_apps.fanouts.operations import check_role
from fanout_apps.tenants.callers import Caller, authenticate
from fanout_platform.contracts.base import Role
from fanout_platform.data import payloads
from fanout_platform.db.connections import borrowed_connection
from fanout_platform.errors import FanoutError, Forbidden

# The gateway checks the key before it reads a large body, and notes the outcome in `request.META`.
ADMITTED = "fanout.admitted"  # the caller, whose request has been counted
REFUSED = "fanout.refused"  # the error for which the body was left unread

# W3C Trace Context: no id is all zeros, and only a later version may add fields.
TRACEPARENT = re.compile(
    r"(?!ff|00.{53}-)[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?"
)


def check_request_size(size: int) -> None:
    payloads.check_size(size, "The request", payloads.MAX_REQUEST_BYTES)


def declared_size(request: HttpRequest) -> int:
    length = str(request.META.get("CONTENT_LENGTH", ""))
    return int(length) if length.isdecimal() else 0


@borrowed_connection()
def admit(request: HttpRequest) -> None:
    """Authenticate and throttle a request ahead of its view, which then does neither again."""
    caller = _key_holder(request)
    count_request(caller.actor, caller.rate)
    request.META[ADMITTED] = caller


def _key_holder(request: HttpRequest) -> Caller:
    scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
    return authenticate(secret.strip() if scheme.lower() == "bearer" else "")


def traced(caller: Caller, traceparent: str) -> Caller:
    """The standard says to ignore a malformed value, so that tracing never fails a request."""
    trace = TRACEPARENT.fullmatch(traceparent)
    return replace(caller, traceparent=f"00{trace[1]}") if trace else caller


class KeyAuthentication(BaseAuthentication):
    """Sets `request.auth` to the `Caller`. A key belongs to a tenant, so there is no user."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, Caller]:
        caller = request.META.get(ADMITTED) or _key_holder(request)
        return AnonymousUser(), traced(caller, request.META.get("HTTP_TRACEPARENT", ""))


class MetricsTokenAuthentication(BaseAuthentication):
    """FANOUT_METRICS_TOKEN belongs to no tenant, so it leaves `request.auth` as None."""

    def authenticate(self, request: Request) -> tuple[AnonymousUser, None] | None:
        token, given = settings.FANOUT_METRICS_TOKEN, request.META.get("HTTP_AUTHORIZATION", "")
        is_right = token and constant_time_compare(given, f"Bearer {token}")
        return (AnonymousUser(), None) if is_right else None


class IsNoWorker(BasePermission):
    def has_permission(self, request: Any, view: Any) -> bool:
        if isinstance(caller := request.auth, Caller) and not caller.may(Role.READER):
            raise Forbidden(
                "forbidden", "A key with the role worker is for: fanout worker --url URL"
            )
        return True


class HasRole(BasePermission):
    def has_permission(self, request: Any, view: Any) -> bool:
        check_role(request.auth, view.operations[request.method])
        return True


class KeyRateThrottle(BaseThrottle):
    def allow_request(self, request: Request, view: object) -> bool:
        if isinstance(caller := request.auth, Caller) and ADMITTED not in request.META:
            count_request(caller.actor, caller.rate)
        return True


class JsonParser(BaseParser):
    """DRF's own would let 1e999 through, and would apply Django's 2.5 MB limit on forms."""

    media_type = "application/json"

    def parse(self, stream: IO[bytes], media_type: object = None, context: Any = None) -> Any:
        body = stream.read()
        screen(body, within_api(context["request"].path_info))
        fields = payloads.parse(body or "{}", "The request's body")
        if not isinstance(fields, dict):
            raise FanoutError("invalid_request", "The request's body: it should be a JSON object.")
        return fields


class JsonRenderer(BaseRenderer):
    """DRF's own cannot write lone surrogates, or pass a stored output through unparsed."""

    media_type = "application/json"
    charset = None

    def render(self, data: Any, media_type: object = None, context: object = None) -> bytes:
        return encode(data).encode()


class AlwaysJson(BaseContentNegotiation):
    """Content-Type and Accept are ignored, so that a plain `curl -d` works."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(
        self, request: Request, renderers: Iterable[BaseRenderer], format_suffix: object = None
    ) -> tuple[BaseRenderer, str]:
        return next(iter(renderers)), JsonRenderer.media_type


def exception_handler(exception: Exception, context: Mapping[str, Any]) -> Response:
    """Answer any exception with a problem document."""
    try:
        # Authentication keeps its connection for the operation to use. This gives it back, and
        # turns an outage during the key's query into a refusal.
        with borrowed_connection():
            raise exception
    except Exception as raised:
        error = public_error(raised)
    headers = problem_headers(error)
    response = Response(error.as_problem(), error.status, None, headers, content_type=PROBLEM_JSON)
    response._has_been_logged = True  # type: ignore[attr-defined]  # or Django logs each 503 too
    return response
