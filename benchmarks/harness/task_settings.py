"""The project of tasks.py, with both backends on one database."""

from fanout_platform.settings import *  # noqa: F403
from fanout_platform.settings import INSTALLED_APPS

INSTALLED_APPS = [*INSTALLED_APPS, "django_tasks", "django_tasks_db"]
TASKS = {
    "default": {"BACKEND": "fanout_platform.tasks.Backend"},
    "db": {"BACKEND": "django_tasks_db.DatabaseBackend"},
}
