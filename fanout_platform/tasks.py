"""For the setting TASKS: `{"default": {"BACKEND": "fanout_platform.tasks.Backend"}}`."""

from fanout_apps.tasks.backend import Backend

__all__ = ["Backend"]
