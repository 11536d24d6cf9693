"""Reading settings from the environment."""

import math
import os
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
    import dj_database_url

    with suppress(ValueError):
        database = dict(dj_database_url.parse(url))
        if database["ENGINE"] == "django.db.backends.postgresql" and database["NAME"]:
            return database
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
