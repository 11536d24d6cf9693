"""Reading settings from the environment."""

import math
import os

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
