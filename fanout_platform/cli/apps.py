"""Reaching the Django apps, which this layer knows only by name."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from fanout_platform.bootstrap import SETTINGS, set_up_django
from fanout_platform.errors import FanoutError


def load(module: str) -> Any:
    """A module of `fanout_apps`, with Django set up."""
    set_up()
    return import_module(f"fanout_apps.{module}")


def admin() -> Any:
    set_up()
    return import_module("fanout_platform.admin")


def set_up() -> None:
    settings = os.environ.get("DJANGO_SETTINGS_MODULE", SETTINGS)
    if settings != SETTINGS:
        sys.path.append(str(Path.cwd()))
        try:
            import_module(settings)
        except FanoutError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise FanoutError(
                "wrong_settings", f"The settings {settings} cannot be loaded: {cause}."
            ) from error
    set_up_django()
