"""Reading settings from the environment."""

import math
import os
import re
from contextlib import suppress
from typing import Any

from fanout_platform.errors import FanoutError


def number(name: str, default: float, *, least: float) -> float:
    given = os.environ.get(name) or default
    try:
        value = float(given)
    except ValueError:
        value = math.nan
    if not least <= value < math.inf:
        raise FanoutError(
            "invalid_setting", f"{name} must be a number from {least} up, not {given!r}."
        )
    return value


def postgres(url: str) -> dict[str, Any]:
    """Django's settings for FANOUT_DATABASE_URL. A refusal leaves the URL out, for its password."""
    import psycopg

    given: dict[str, Any] = {}
    with suppress(psycopg.ProgrammingError, UnicodeError):
        given = psycopg.conninfo.conninfo_to_dict(url) if "://" in url else {}
    host, port = given.pop("host", ""), given.pop("port", "")
    # A password that was not encoded spills into these two, and errors would then show it.
    if given.get("dbname") and re.fullmatch(r"/.*|[^@]*", host) and re.fullmatch(r"[\d,]*", port):
        if "," in host:
            given.setdefault("target_session_attrs", "read-write")
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": given.pop("dbname"),
            "USER": given.pop("user", ""),
            "PASSWORD": given.pop("password", ""),
            "HOST": host,
            "PORT": port,
            "OPTIONS": given,
        }
    raise FanoutError(
        "invalid_setting",
        "FANOUT_DATABASE_URL must have the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with special characters percent-encoded. Unset it to use the embedded database.",
    )


def choice(name: str, default: str, *others: str) -> str:
    given = os.environ.get(name) or default
    if given.lower() not in (default, *others):
        raise FanoutError(
            "invalid_setting",
            f"{name} must be one of {', '.join([default, *others])}, not {given!r}.",
        )
    return given.lower()
