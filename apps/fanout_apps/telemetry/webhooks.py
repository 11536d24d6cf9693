"""Registering webhooks, which only operators can do."""

import base64
import secrets
from collections.abc import Sequence
from contextlib import suppress

import httpx2
from django.db.models import Count
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Outbox
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.callers import find_tenant
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.contracts import admin as shown
from fanout_platform.db.transactions import atomic
from fanout_platform.errors import FanoutError, NotFound

LONGEST_URL = 2000
HIDDEN = b"***"


def create(tenant_name: str, url: str, events: Sequence[str]) -> shown.NewWebhook:
    _check_url(url)
    chosen = _checked_events(events)
    with tenant_scope(find_tenant(tenant_name).id):
        webhook = Webhook.objects.create(
            public_id=f"hook_{secrets.token_hex(6)}",
            url=url,
            secret=f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
            events=chosen,
        )
    return shown.NewWebhook.from_row(*_describe(webhook), secret=webhook.secret)


def list_all(tenant_name: str | None) -> list[shown.Webhook]:
    webhooks = Webhook.all_tenants.select_related("tenant").order_by("tenant__name", "id")
    if tenant_name is not None:
        webhooks = webhooks.filter(tenant=find_tenant(tenant_name))
    return _describe(*webhooks)


@atomic()
def change(webhook: Webhook, url: str | None = None, events: Sequence[str] | None = None) -> None:
    stored = Webhook.all_tenants.filter(id=webhook.id)
    if events is not None:
        stored.update(events=_checked_events(events))
    if url is not None:
        _check_url(url)
        if httpx2.URL(url).userinfo == HIDDEN:
            raise FanoutError("invalid_url", "Type the URL's name and password in place of ***.")
        stored.update(url=url, last_error=None)
        resend(webhook)


def resend(webhook: Webhook) -> int:
    """Make all that is undelivered due now, and return how many messages that is."""
    return Outbox.all_tenants.filter(consumer=webhook.consumer).update(due_at=Now(), failures=0)


@atomic()
def delete(webhook_id: str) -> shown.Webhook:
    """The lock waits for any event that is being queued for it, which would be left behind."""
    found = Webhook.all_tenants.select_for_update().filter(public_id=webhook_id)
    if not (webhook := webhook_id.isprintable() and found.first()):
        raise NotFound(
            "unknown_webhook", "There is no webhook with that id. See: fanout webhooks list"
        )
    [described] = _describe(webhook)
    Outbox.all_tenants.filter(consumer=webhook.consumer).delete()
    webhook.delete()
    return described


def _checked_events(events: Sequence[str]) -> list[str]:
    if not events or set(events) - set(shown.EVENTS):
        raise FanoutError(
            "invalid_event", f"Choose events among {', '.join(shown.EVENTS)}, not {events!r}."
        )
    return [each for each in shown.EVENTS if each in events]


def _check_url(url: str) -> None:
    if url.isprintable() and " " not in url and len(url) <= LONGEST_URL:
        with suppress(httpx2.InvalidURL, UnicodeError):
            parts = httpx2.URL(url)
            if parts.scheme in ("http", "https") and parts.host and 0 <= (parts.port or 0) < 2**16:
                return
    raise FanoutError(
        "invalid_url",
        f"A webhook needs an http or https URL of up to {LONGEST_URL:,} characters, "
        "as in https://example.com/hooks/fanout.",
    )


def _describe(*webhooks: Webhook) -> list[shown.Webhook]:
    queued = Outbox.all_tenants.filter(consumer__in=[each.consumer for each in webhooks])
    undelivered = dict(queued.values_list("consumer").annotate(Count("id")))
    return [_as_shown(each, undelivered.get(each.consumer, 0)) for each in webhooks]


def shown_url(webhook: Webhook) -> str:
    url = httpx2.URL(webhook.url)
    return str(url.copy_with(userinfo=HIDDEN)) if url.userinfo else webhook.url


def _as_shown(webhook: Webhook, undelivered: int) -> shown.Webhook:
    return shown.Webhook.from_row(
        webhook,
        webhook_id=webhook.public_id,
        tenant=webhook.tenant.name,
        url=shown_url(webhook),
        undelivered=undelivered,
    )
