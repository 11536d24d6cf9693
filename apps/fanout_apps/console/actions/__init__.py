from fanout_apps.console.actions import (
    accounts,
    control,
    failures,
    fleet,
    schedules,
    signals,
    staff,
    updating,
    webhooks,
)
from fanout_apps.console.actions.base import ACTIONS

__all__ = [
    "ACTIONS",
    "accounts",
    "control",
    "failures",
    "fleet",
    "schedules",
    "signals",
    "staff",
    "updating",
    "webhooks",
]
