"""From a request's headers to its caller."""

import re
from dataclasses import replace

from django.http import HttpRequest
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from fanout_apps.tenants.callers import Caller, authenticate

CALLER = "fanout.caller"
# W3C Trace Context: no id is all zeros, and only a later version may add fields.
TRACEPARENT = re.compile(
    r"(?!ff|00.{53}-)[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?"
)


def caller_of(request: HttpRequest) -> Caller:
    """Worked out once for a request, which so counts once against its key's rate."""
    if CALLER not in request.META:
        scheme, _, secret = request.META.get("HTTP_AUTHORIZATION", "").partition(" ")
        request.META[CALLER] = authenticate(secret.strip() if scheme.lower() == "bearer" else "")
    return traced(request.META[CALLER], request.META.get("HTTP_TRACEPARENT", ""))


def traced(caller: Caller, traceparent: str) -> Caller:
    """The standard says to ignore a malformed value, so that tracing never fails a request."""
    trace = TRACEPARENT.fullmatch(traceparent)
    return replace(caller, traceparent=f"00{trace[1]}") if trace else caller


class KeyAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Caller]:
        return None, caller_of(request)
