"""Pruning what the console keeps about people."""

from datetime import timedelta

from axes.models import AccessLog
from django.contrib.sessions.models import Session
from django.db.models.functions import Now

from fanout_apps.upkeep.statements import SQL

# Staff can set a retention, and must not be able to cover their tracks with a short one.
SHORTEST_HISTORY = timedelta(days=90)


def prune_audit_log(age: timedelta, tenant_keys: list[int] | None = None) -> None:
    """That of these tenants' organizations, or all of it."""
    SQL.run("delete_audit_records", age=max(age, SHORTEST_HISTORY), tenants=tenant_keys)


def prune_logins(age: timedelta = SHORTEST_HISTORY) -> None:
    """django-axes clears failed logins by itself, but not its log of the others."""
    Session.objects.filter(expire_date__lt=Now()).delete()
    AccessLog.objects.filter(attempt_time__lt=Now() - max(age, SHORTEST_HISTORY)).delete()
