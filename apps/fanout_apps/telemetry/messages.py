"""What a webhook is sent, by the Standard Webhooks specification. It never holds a payload."""

import hashlib
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fanout_apps.fanouts.models import Event
from fanout_apps.telemetry.models import Webhook
from fanout_platform import payloads


class Message(NamedTuple):
    id: str
    body: str

    def headers(self, secret: str) -> dict[str, str]:
        import standardwebhooks

        now = datetime.now(UTC)
        return {
            "content-type": "application/json",
            "user-agent": "fanout-platform",
            "webhook-id": self.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(secret).sign(self.id, now, self.body),
        }


def message_for(webhook: Webhook, event_key: int) -> Message | None:
    """The same for every try. None once the event's work has been pruned."""
    events = Event.all_tenants.select_related("fanout", "tenant")
    event = events.filter(id=event_key, tenant_id=webhook.tenant_id).first()
    if not (event and event.fanout):
        return None
    kind, data = _describe(event)
    body = {
        "type": kind,
        "timestamp": event.at.isoformat().replace("+00:00", "Z"),
        "data": {"tenant": event.tenant.name, **data},
    }
    digest = hashlib.sha256(f"{webhook.secret} {event.id}".encode()).hexdigest()
    return Message(f"msg_{digest[:32]}", payloads.dumps(body))


def _describe(event: Any) -> tuple[str, dict[str, Any]]:
    fanout = event.fanout
    references = {"name": fanout.name, "parentMessageId": fanout.parent_message_id}
    if event.kind == "agent.approval.requested":
        waiter = {"runId": event.run.public_id, "fanoutId": fanout.public_id}
        return "approval.requested", event.data | (waiter if fanout.depth else {})
    if event.kind == "agent.execution.finished":
        return "execution.finished", event.data | references
    outcome = {"status": event.data["status"], "totalChildren": fanout.total}
    return "fanout.finished", {"fanoutId": fanout.public_id, **outcome, **references}
