"""Declares the queues that this worker serves. Django 5.2 may have no tasks API to import."""

import os

from django.conf import settings
from django.utils.module_loading import import_string

from fanout_platform.errors import FanoutError


def declare_queues() -> None:
    configured = getattr(settings, "TASKS", None)
    wanted = {each.strip() for each in os.environ.get("FANOUT_TASK_QUEUES", "").split(",")} - {""}
    served = set()
    # Before Django 6, a project may have a setting of this name that means something else.
    for alias, params in configured.items() if isinstance(configured, dict) else ():
        path = params.get("BACKEND") if isinstance(params, dict) else None
        if path and hasattr(kind := import_string(path), "declare_queues"):
            served |= kind(alias, params).declare_queues(wanted)
    if unknown := sorted(wanted - served):
        raise FanoutError(
            "invalid_setting",
            f"FANOUT_TASK_QUEUES has {unknown[0]!r}, which is not in the QUEUES of a backend of "
            "Fanout's in the setting TASKS.",
        )


declare_queues()
