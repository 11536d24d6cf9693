"""Setting up an installation from Python: its tables, tenants, keys, limits, holds and webhooks.

Each function needs access to the database, as `Client.local` does, and sets up Django by itself.
The apps can be imported only after that, so each function imports what it needs.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from fanout_platform.bootstrap import set_up_django
from fanout_platform.contracts.admin import (
    EVENTS,
    Deleted,
    Hold,
    Key,
    Limits,
    NewKey,
    NewWebhook,
    RevokedKey,
    Tenant,
    Webhook,
)
from fanout_platform.contracts.base import Role
from fanout_platform.data.durations import FOREVER, as_age, spelled
from fanout_platform.errors import FanoutError

if TYPE_CHECKING:
    from fanout_apps.tenants.models import ApiKey

P = ParamSpec("P")
T = TypeVar("T")


def with_database(function: Callable[P, T]) -> Callable[P, T]:
    """Set up Django before each call, and lend the call a connection."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        set_up_django()
        from fanout_platform.db.connections import borrowed_connection

        with borrowed_connection():
            return function(*args, **kwargs)

    return call


@with_database
def migrate() -> list[str]:
    """Create or upgrade the tables, and name the migrations applied. Safe on many hosts at once."""
    from fanout_apps.upkeep import migrating

    return migrating.migrate()


@with_database
def backup(file: Path | str) -> None:
    """Save Fanout's tables, and the others of their owner, to a new file."""
    from fanout_apps.upkeep import backups

    backups.back_up(Path(file))


@with_database
def restore(file: Path | str) -> None:
    """Fill an empty database from a backup, and bring it up to this version."""
    from fanout_apps.upkeep import backups

    backups.restore(Path(file))
    migrate()


@with_database
def publish_capabilities(*sources: str) -> list[str]:
    """Put each app's capabilities, and those of these files or modules, in the catalog.

    A worker does so when it starts. This is for tests that dispatch with no worker running.
    """
    from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES
    from fanout_apps.fanouts.catalog import publish
    from fanout_platform.sdk.loading import load_capabilities, modules_of_django_apps

    declared = load_capabilities([*BUILT_IN_CAPABILITIES, *modules_of_django_apps(), *sources])
    publish(list(declared.values()))
    return sorted(declared)


@with_database
def create_tenant(name: str) -> Tenant:
    """Make the tenant ORG/WORKSPACE, and its organization, unless they exist."""
    from fanout_apps.tenants import accounts

    return Tenant.from_row(accounts.create_tenant(name))


@with_database
def list_tenants() -> list[Tenant]:
    from fanout_apps.tenants import models

    return [Tenant.from_row(row) for row in models.Tenant.objects.order_by("name")]


@with_database
def delete_tenant(name: str) -> Deleted:
    """Cancel a tenant's unfinished work, and delete it with all of its data."""
    from fanout_apps.upkeep import commands

    return commands.delete_tenant(name)


@with_database
def prune(
    older_than: timedelta | str,
    *,
    tenant: str | None = None,
    forget_keys: bool = False,
    forget_cache: bool = False,
    dry_run: bool = False,
) -> Deleted:
    """Delete the trees of one tenant, or of all, in which everything ended that long ago."""
    from fanout_apps.upkeep import commands

    return commands.prune(as_age(older_than, "The age"), tenant, forget_keys, dry_run, forget_cache)


@with_database
def create_key(
    tenant: str,
    role: Role | str,
    *,
    name: str = "",
    expires: datetime | timedelta | None = None,
    rate: int | None = None,
    logs: bool = False,
) -> NewKey:
    """Make a key, which `expires` at a time (UTC unless it says) or after a while.

    With `logs`, it may read runs' logs and tracebacks.
    """
    from fanout_apps.tenants import accounts

    if role not in list(Role):
        raise FanoutError("invalid_role", f"{role!r} is no role. Use one of: {', '.join(Role)}.")
    if not name.isprintable() or len(name) > 255:
        raise FanoutError("invalid_name", "A key's name is one line of up to 255 characters.")
    if rate is not None and not 1 <= rate <= 1_000_000:
        raise FanoutError("invalid_rate", "A key's rate is 1 to 1,000,000 requests a second.")
    row, secret = accounts.create_key(
        tenant, Role(role), name=name, expires_at=_expiry(expires), rate=rate, logs=logs
    )
    return NewKey.from_row(_key(row), key=secret)


@with_database
def list_keys(tenant: str | None = None) -> list[Key]:
    """The keys of one tenant or of all, revoked ones included."""
    from fanout_apps.tenants.callers import find_tenant
    from fanout_apps.tenants.models import ApiKey

    rows = ApiKey.all_tenants.select_related("tenant")
    if tenant is not None:
        rows = rows.filter(tenant=find_tenant(tenant))
    return [_key(row) for row in rows.order_by("tenant__name", "id")]


@with_database
def delete_key(key_id: str) -> RevokedKey:
    """Revoke a key at once, by its id or by itself. Its record stays, because events name it."""
    from fanout_apps.schedules.models import schedules_saved_by
    from fanout_apps.tenants import accounts

    row = accounts.revoke_key("_".join(key_id.split("_")[:2]))  # A key begins with its id.
    return RevokedKey.from_row(_key(row), schedules=schedules_saved_by(row))


@with_database
def limits(organization: str, **changes: int | list[str] | timedelta | str | None) -> Limits:
    """An organization's limits, after any changes, which are named as in the reply.

    A concurrency of 0, an empty list of capability globs and a retention of "forever" lift those.
    """
    from fanout_apps.tenants import accounts

    row = accounts.set_limits(organization, accounts.Limits.parse(changes))
    retention = spelled(row.retention) if row.retention else FOREVER
    return Limits.from_row(row, organization=row.name, retention=retention)


@with_database
def list_holds() -> list[Hold]:
    """The limit keys that a `Retry` with `hold`, or a model's provider, has put on hold."""
    from fanout_apps.fanouts.transitions import holds

    return holds.list_all()


@with_database
def lift_hold(limit_key: str) -> Hold:
    """End a hold now, for every tenant. The reply is the hold as it was."""
    from fanout_apps.fanouts.transitions import holds

    return holds.lift(limit_key)


@with_database
def create_webhook(tenant: str, url: str, *, events: Sequence[str] | None = None) -> NewWebhook:
    """Send these events of a tenant, or all, to a URL. The reply has the signing secret."""
    from fanout_apps.telemetry import webhooks

    return webhooks.create(tenant, url, EVENTS if events is None else events)


@with_database
def list_webhooks(tenant: str | None = None) -> list[Webhook]:
    from fanout_apps.telemetry import webhooks

    return webhooks.list_all(tenant)


@with_database
def delete_webhook(webhook_id: str) -> Webhook:
    """Delete a webhook, with whatever it has not been sent."""
    from fanout_apps.telemetry import webhooks

    return webhooks.delete(webhook_id)


def _expiry(expires: datetime | timedelta | None) -> datetime | None:
    if expires is None:
        return None
    now = datetime.now(UTC)
    at = now + expires if isinstance(expires, timedelta) else expires
    at = at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC)
    if at <= now:
        raise FanoutError(
            "invalid_expiry", f"{at:%Y-%m-%d %H:%M} UTC has passed. Give a later time."
        )
    return at


def _key(row: "ApiKey") -> Key:
    return Key.from_row(row, key_id=row.public_id, tenant=row.tenant.name)
