"""What Fanout sets up in a Django project, so that its settings need only list the apps."""

from datetime import datetime
from typing import Any

from django import db
from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.db.models import DateTimeField
from django.utils import timezone

from fanout_platform import defaults
from fanout_platform.db import routing
from fanout_platform.db.testing import is_test_run


class PlatformConfig(AppConfig):
    name = "fanout_platform"
    verbose_name = "Fanout"

    def __init__(self, *arguments: Any) -> None:
        """Django makes every app's config before it imports a model, which may read these."""
        super().__init__(*arguments)
        for name, value in vars(defaults).items():
            if name.startswith("FANOUT") and not hasattr(settings, name):
                setattr(settings, name, value)

    def ready(self) -> None:
        db.router.routers = [routing.Router(), *db.router.routers]
        checks.register(check_database)
        if not settings.USE_TZ:
            _read_times_with_their_zone()


def check_database(**_: Any) -> list[checks.CheckMessage]:
    """A project may run its tests on SQLite. Those that do not use Fanout must still pass."""
    level = checks.WARNING if is_test_run() else checks.ERROR
    return (
        [checks.CheckMessage(level, fault, id="fanout.E001")] if (fault := routing.fault()) else []
    )


def _read_times_with_their_zone() -> None:
    """Fanout may join the project's connection, which without USE_TZ gives times with no zone."""

    def aware(value: datetime | None, *_: Any) -> datetime | None:
        if value is None or timezone.is_aware(value):
            return value
        return timezone.make_aware(value, timezone.get_default_timezone())

    for label in routing.app_labels():
        for model in apps.get_app_config(label).get_models():
            for field in model._meta.fields:
                if isinstance(field, DateTimeField):
                    field.from_db_value = aware  # type: ignore[attr-defined]
