from collections.abc import Callable, Sequence
from typing import Any, Protocol

from django.apps import AppConfig

# Modules that each worker process imports before it loads the user's capabilities. An app adds its
# own in its `ready`. No other process imports them, so none declares what it cannot run.
BUILT_IN_CAPABILITIES: list[str] = []
# What stores each kind of journal entry that belongs to an app above the engine.
APPS_WRITERS: dict[type, Callable[[list[Any]], Sequence[Any]]] = {}


class Timer(Protocol):
    """Work with due times of its own, which a housekeeper does between its sweeps."""

    def look_ahead(self) -> None:
        """Read what is due soon. It is called before each sweep."""

    def seconds_left(self) -> float:
        """Until something is due."""

    def fire(self) -> None:
        """Do a little of what is due, if anything is."""


# Each housekeeper makes one of each. An app adds its own in its `ready`.
TIMERS: list[Callable[[], Timer]] = []


class EngineConfig(AppConfig):
    name = "fanout_apps.engine"
    label = "fanout_engine"
    verbose_name = "Engine"
