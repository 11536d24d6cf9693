"""Which of a project's databases is Fanout's, and the router that keeps its models there."""

from typing import Any

from django import db
from django.apps import apps
from django.conf import settings
from django.db.models import Model

from fanout_platform import DJANGO_APPS

# Deleting a user deletes their memberships, which Django can do only within one database.
BESIDE_USERS = ("fanout_console", "membership")


def alias() -> str:
    return str(settings.FANOUT_DATABASE)


def app_labels() -> list[str]:
    return [each.label for each in apps.get_app_configs() if each.name in DJANGO_APPS]


def fault() -> str | None:
    """Why the database that the settings name cannot be Fanout's."""
    if alias() not in db.connections:
        return f"FANOUT_DATABASE is {alias()!r}, and DATABASES has no such alias."
    if (wrapper := db.connections[alias()]).vendor != "postgresql":
        return (
            f"Fanout needs PostgreSQL, and the database {alias()!r} is {wrapper.display_name}. "
            "Change its ENGINE, or add a PostgreSQL database and name its alias in FANOUT_DATABASE."
        )
    return None


class Router:
    """It is asked before the project's routers, which might send a read to a replica."""

    without_tables: set[str] = set()  # the labels of apps that this database cannot hold

    def __init__(self) -> None:
        self.labels = set(app_labels())

    def db_for_write(self, model: type[Model], **hints: Any) -> str | None:
        if (model._meta.app_label, model._meta.model_name) == BESIDE_USERS:
            return db.router.db_for_write(_users())
        return alias() if model._meta.app_label in self.labels else None

    db_for_read = db_for_write

    def allow_relation(self, first: Model, second: Model, **hints: Any) -> bool | None:
        return True if {first._meta.app_label, second._meta.app_label} & self.labels else None

    def allow_migrate(
        self, db_alias: str, app_label: str, model_name: str | None = None, **hints: Any
    ) -> bool | None:
        if (app_label, model_name) == BESIDE_USERS:
            return db.router.allow_migrate_model(db_alias, _users())
        if app_label not in self.labels:
            return None
        return db_alias == alias() and not fault() and app_label not in self.without_tables


def _users() -> type[Model]:
    return apps.get_model(settings.AUTH_USER_MODEL)
