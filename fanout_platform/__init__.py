"""Durable fan-out and fan-in for AI agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fanout_platform.errors import ChildFailed, FanoutError, LimitExceeded, NotFound
from fanout_platform.sdk.outcomes import Fail, Retry

if TYPE_CHECKING:
    from fanout_platform.client import AsyncClient, Client
    from fanout_platform.sdk.capabilities import capability
    from fanout_platform.sdk.context import Context
    from fanout_platform.sdk.lifespans import lifespan
    from fanout_platform.sdk.mapping import Mapped

__all__ = [
    "DJANGO_APPS",
    "AsyncClient",
    "ChildFailed",
    "Client",
    "Context",
    "Fail",
    "FanoutError",
    "LimitExceeded",
    "Mapped",
    "NotFound",
    "Retry",
    "capability",
    "lifespan",
]
# Only Fanout's own, so that none can be in a project's INSTALLED_APPS already.
DJANGO_APPS = [
    "fanout_apps.tenants",
    "fanout_apps.fanouts",
    "fanout_apps.recall",
    "fanout_apps.graph",
    "fanout_apps.engine",
    "fanout_apps.telemetry",
    "fanout_apps.executions",
    "fanout_apps.schedules",
    "fanout_apps.agents",
    "fanout_apps.tasks",
    "fanout_apps.upkeep",
    "fanout_apps.api",
    "fanout_apps.console",
    "fanout_platform",
]
_HOMES = {
    "AsyncClient": "client",
    "Client": "client",
    "Context": "sdk.context",
    "Mapped": "sdk.mapping",
    "capability": "sdk.capabilities",
    "lifespan": "sdk.lifespans",
}


def __getattr__(name: str) -> Any:
    """These load on first use, so that the command starts without pydantic or an HTTP client."""
    if name in ("admin", "testing"):
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
