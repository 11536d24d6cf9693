"""What `fanout_platform.admin` answers with. No API operation reaches these."""

from datetime import datetime

from fanout_platform.contracts.base import Reply


class Tenant(Reply):
    name: str
    created_at: datetime


class Key(Reply):
    key_id: str
    tenant: str
    role: str
    name: str
    rate: int | None
    logs: bool
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewKey(Key):
    key: str  # shown this once, because only its hash is stored


class RevokedKey(Key):
    schedules: list[str]  # those that it made or last replaced, which go on


def still_scheduled(names: list[str]) -> str:
    """What to add to the news that a key is revoked."""
    return f" The schedules that it saved are kept: {', '.join(names)}." if names else ""


class Limits(Reply):
    organization: str
    width: int
    depth: int
    descendants: int
    concurrency: int | None
    capabilities: list[str]
    retention: str


class Hold(Reply):
    limit_key: str
    ends_at: datetime
    capabilities: list[str]
    queued_runs: int
    # Those of the run that last asked for it, if that still waits.
    tenant: str | None
    fanout_id: str | None


class Deleted(Reply):
    trees: int
    fanouts: int
    runs: int
    kept_for_keys: int  # trees that an idempotency key still holds
    graph_pending: bool  # Neo4j is cleared later, once it can be reached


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
