"""Webhooks, as operators see them. No API operation reaches them."""

from datetime import datetime

from fanout_platform.contracts.base import Reply

EVENTS = ("fanout.finished", "execution.finished", "approval.requested")


class Webhook(Reply):
    webhook_id: str
    tenant: str
    url: str
    events: list[str]
    undelivered: int
    delivered_at: datetime | None
    last_error: str | None
    created_at: datetime


class NewWebhook(Webhook):
    secret: str  # shown this once
