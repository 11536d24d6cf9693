"""The limit on failed logins, under Fanout's own settings."""

from typing import Any

from axes.backends import AxesStandaloneBackend
from axes.helpers import get_cool_off
from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Sum
from django.db.models.functions import Now
from django.http import HttpRequest


class Lockouts(AxesStandaloneBackend):
    """The stock one raises for a login with no request, such as that of Django's test client."""

    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> None:
        if request is not None:
            super().authenticate(request, **credentials)


def locked_names() -> list[str]:
    attempts = AccessAttempt.objects.filter(username__gt="")
    if cool_off := get_cool_off():
        attempts = attempts.filter(attempt_time__gte=Now() - cool_off)
    sums = attempts.values("username", "ip_address").annotate(failures=Sum("failures_since_start"))
    locked = sums.filter(failures__gte=settings.AXES_FAILURE_LIMIT)
    return sorted({str(each["username"]) for each in locked})
