"""The limit on failed logins, under Fanout's own settings."""

from typing import Any

from axes.backends import AxesStandaloneBackend
from django.http import HttpRequest


class Lockouts(AxesStandaloneBackend):
    """The stock one raises for a login with no request, such as that of Django's test client."""

    def authenticate(self, request: HttpRequest | None, **credentials: Any) -> None:
        if request is not None:
            super().authenticate(request, **credentials)
