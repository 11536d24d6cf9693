"""Django's tasks API, which before Django 6 is the package django-tasks."""

from typing import TYPE_CHECKING

import django
from django.core.exceptions import ImproperlyConfigured

if not TYPE_CHECKING and django.VERSION >= (6, 0):
    from django.tasks import base, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
    from django.utils.json import normalize_json
else:
    try:
        from django_tasks import base, signals
        from django_tasks.backends.base import BaseTaskBackend
        from django_tasks.exceptions import InvalidTaskError as InvalidTask
        from django_tasks.exceptions import TaskResultDoesNotExist
        from django_tasks.utils import normalize_json
    except ImportError as error:
        raise ImproperlyConfigured(
            "On Django 5.2, tasks need the package django-tasks. Install Fanout with its extra "
            '`tasks`, or run: pip install "django-tasks==0.12.*"'
        ) from error

__all__ = [
    "BaseTaskBackend",
    "InvalidTask",
    "TaskResultDoesNotExist",
    "base",
    "normalize_json",
    "signals",
]
