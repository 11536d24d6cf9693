"""The commands for tenants, keys, limits, webhooks and holds."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from typer import Argument, Option

from fanout_platform import admin
from fanout_platform.cli.connecting import set_up
from fanout_platform.cli.output import cell, count, describe, remark, show
from fanout_platform.contracts.admin import EVENTS, still_scheduled
from fanout_platform.data.durations import parse_span
from fanout_platform.errors import FanoutError

TenantName = Annotated[str, Argument(metavar="ORG/WORKSPACE")]
TenantOrAll = Annotated[str | None, Argument(metavar="ORG/WORKSPACE")]


def create_tenant(tenant: TenantName) -> None:
    """Make a tenant. Its organization is made too, if it is new."""
    made = admin.create_tenant(tenant)
    show(made.wire(), f"{tenant} is ready. Next: fanout keys create {tenant} --role dispatcher")


def list_tenants() -> None:
    """List the tenants."""
    tenants = [tenant.wire() for tenant in admin.list_tenants()]
    show({"tenants": tenants}, describe(tenants or "There are no tenants."))


def create_key(
    tenant: TenantName,
    role: Annotated[
        Literal["reader", "dispatcher", "approver", "worker"],
        Option(help="Every role may read, but worker, which is for fanout worker --url."),
    ],
    name: Annotated[str, Option(help="What the key is for.")] = "",
    expires: Annotated[
        str | None, Option(metavar="WHEN", help="As 12h, 90d or 2030-01-31. By default, never.")
    ] = None,
    rate: Annotated[
        int | None, Option(help="Requests a second. By default, FANOUT_KEY_RATE.")
    ] = None,
    logs: Annotated[bool, Option("--logs", help="Let it read logs and tracebacks.")] = False,
) -> None:
    """Make an API key. The key alone goes to standard output, and is never shown again."""
    expiry = None if expires is None else _expiry(expires)
    set_up()
    made = admin.create_key(tenant, role, name=name, expires=expiry, rate=rate, logs=logs).wire()
    show(made, made["key"])
    until = f", until {cell(made['expiresAt'], 'at')}" if expiry else ""
    remark(f"Made {made['keyId']}: {role} of {tenant}{until}. The key is not shown again.")


def list_keys(tenant: TenantOrAll = None) -> None:
    """List the keys of one tenant, or of all."""
    keys = [key.wire() for key in admin.list_keys(tenant)]
    show({"keys": keys}, describe(keys or "There are no keys."))


def delete_key(key_id: Annotated[str, Argument(help="Its id, or the key itself.")]) -> None:
    """Revoke a key at once."""
    key = admin.delete_key(key_id)
    show(key.wire(), f"{key.key_id} of {key.tenant} is revoked.{still_scheduled(key.schedules)}")


def limits(
    organization: Annotated[str, Argument(metavar="ORG")],
    width: Annotated[int | None, Option(help="Tasks in one dispatch.")] = None,
    depth: Annotated[int | None, Option(help="Levels of fan-outs.")] = None,
    descendants: Annotated[int | None, Option(help="Runs under one root.")] = None,
    concurrency: Annotated[
        int | None, Option(help="A tenant's runs at once; 0 for no limit.")
    ] = None,
    capabilities: Annotated[
        list[str] | None, Option(metavar="GLOB", help="What may run; repeatable; '*' for all.")
    ] = None,
    retention: Annotated[
        str | None, Option(metavar="AGE", help="How long finished work stays, as 30d, or forever.")
    ] = None,
) -> None:
    """Show or change an organization's limits."""
    now = admin.limits(
        organization,
        width=width,
        depth=depth,
        descendants=descendants,
        concurrency=concurrency,
        capabilities=[] if capabilities == ["*"] else capabilities or None,
        retention=retention,
    )
    plain = {
        "concurrency": now.concurrency or "no limit",
        "capabilities": now.capabilities or "all",
    }
    show(now.wire(), describe(now.wire() | plain))


def _expiry(text: str) -> datetime | timedelta:
    if (span := parse_span(text)) is not None:
        return span
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise FanoutError(
            "invalid_expiry",
            f"--expires takes a span or a date, as 90d or 2030-01-31, not {text!r}.",
        ) from None


EVENT_HELP = f"{', '.join(EVENTS[:-1])} or {EVENTS[-1]}; repeatable. By default, all."


def create_webhook(
    tenant: TenantName,
    url: Annotated[str | None, Argument(help="Where to POST.")] = None,
    named_url: Annotated[str | None, Option("--url", hidden=True)] = None,
    event: Annotated[list[str] | None, Option(help=EVENT_HELP)] = None,
) -> None:
    """Send a tenant's events to a URL. The signing secret alone goes to standard output."""
    made = admin.create_webhook(tenant, url or named_url or "", events=event or None)
    show(made.wire(), made.secret)
    remark(f"Made {made.webhook_id}, for {', '.join(made.events)}. The secret is not shown again.")


def list_webhooks(tenant: TenantOrAll = None) -> None:
    """List the webhooks of one tenant, or of all."""
    webhooks = [each.wire() for each in admin.list_webhooks(tenant)]
    show({"webhooks": webhooks}, describe(webhooks or "There are no webhooks."))


def delete_webhook(
    webhook_id: Annotated[str, Argument(help="As `fanout webhooks list` shows it.")],
) -> None:
    """Delete a webhook, with whatever it has not been sent."""
    gone = admin.delete_webhook(webhook_id)
    show(gone.wire(), f"{gone.webhook_id} of {gone.tenant} is deleted.")


def list_holds() -> None:
    """List the limit keys that are on hold, each with the fan-out that last asked for it."""
    holds = [each.wire() for each in admin.list_holds()]
    show({"holds": holds}, describe(holds or "Nothing is on hold."))


def lift_hold(limit_key: Annotated[str, Argument(help="As `fanout holds list` shows it.")]) -> None:
    """End a hold now, for every tenant. The run that asked for it tries again too."""
    lifted = admin.lift_hold(limit_key)
    queued = count(lifted.queued_runs, "queued run")
    show(lifted.wire(), f"Lifted the hold on {lifted.limit_key}, which had {queued}.")
