"""Delivering webhooks, by the Standard Webhooks specification. No message holds a payload.

Each webhook has its own queue and its own sending tasks, so a dead one delays no other.
"""

import asyncio
import hashlib
import logging
import re
import secrets
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from django.db import DatabaseError
from django.db.models.functions import Now

from fanout_apps.fanouts import outbox
from fanout_apps.fanouts.models import Event, Fanout, Outbox
from fanout_apps.telemetry.models import CONSUMER_PREFIX, Webhook
from fanout_platform.data import payloads
from fanout_platform.db.connections import borrowed_connection, use_own_pool
from fanout_platform.db.statements import Statements
from fanout_platform.errors import Unavailable

if TYPE_CHECKING:
    import httpx2

logger = logging.getLogger(__name__)

T = TypeVar("T")

SQL = Statements(Path(__file__).with_suffix(".sql"))
POLL_SECONDS = 0.5
REPLY_SECONDS = 15
HOLD_SECONDS = 2 * REPLY_SECONDS
SENDERS_PER_WEBHOOK = 4
UNREADABLE = "SSL_CERT_FILE cannot be read: {}"
PRIVATE_AUTHORITY = ". If its authority is a private one, put that in SSL_CERT_FILE."


class Message(NamedTuple):
    id: str
    body: str


def message_for(webhook: Webhook, event_key: int) -> Message | None:
    """The message is the same on every try. There is none once its work has been pruned."""
    events = Event.all_tenants.select_related("fanout", "tenant")
    event = events.filter(id=event_key, tenant_id=webhook.tenant_id).first()
    if not (event and event.fanout):
        return None
    kind, data = _describe(event, event.fanout)
    digest = hashlib.sha256(f"{webhook.secret} {event.id}".encode()).hexdigest()
    return _message(digest[:32], kind, event.at, {"tenant": event.tenant.name, **data})


def _message(key: str, kind: str, at: datetime, data: dict[str, Any]) -> Message:
    body = {"type": kind, "timestamp": at.isoformat().replace("+00:00", "Z"), "data": data}
    return Message(f"msg_{key}", payloads.dumps(body))


def _describe(event: Event, fanout: Fanout) -> tuple[str, dict[str, Any]]:
    data = event.data or {}
    references = {"name": fanout.name, "parentMessageId": fanout.parent_message_id}
    if event.kind == "agent.approval.requested" and event.run:
        waiter = {"runId": event.run.public_id, "fanoutId": fanout.public_id}
        return "approval.requested", data | (waiter if fanout.depth else {})
    if event.kind == "agent.execution.finished":
        return "execution.finished", data | references
    outcome = {"status": data["status"], "totalChildren": fanout.total}
    return "fanout.finished", {"fanoutId": fanout.public_id, **outcome, **references}


def send_test(webhook: Webhook) -> str | None:
    """Send one message now, past the queue, and return the error if that failed."""
    data = {"tenant": webhook.tenant.name, "webhookId": webhook.public_id}
    message = _message(secrets.token_hex(16), "webhook.test", datetime.now(UTC), data)

    async def send() -> str | None:
        try:
            http = _client_for(webhook)
        except OSError as unreadable:
            return UNREADABLE.format(unreadable)
        async with http:
            return await _post(http, webhook, message)

    return asyncio.run(send())


def deliver_forever() -> None:
    with suppress(RuntimeError):  # the interpreter is exiting, and its executors take no more work
        asyncio.run(Deliveries().run())


class Deliveries:
    def __init__(self) -> None:
        self.senders: dict[asyncio.Task[None], int] = {}
        # Queries get their own thread, because slow DNS look-ups can fill the default executor.
        self.database = ThreadPoolExecutor(1, "webhooks", use_own_pool)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            with suppress(Unavailable, DatabaseError):  # the sweeper reports these
                due = await self._stored(SQL.column, "due_webhooks", int, prefix=CONSUMER_PREFIX)
                busy = Counter(self.senders.values())
                for key in due:
                    if busy[key] < SENDERS_PER_WEBHOOK:
                        sender = asyncio.create_task(self._send_all(key))
                        self.senders[sender] = key
                        sender.add_done_callback(self.senders.pop)

    async def _send_all(self, key: int) -> None:
        """Deliver until the queue is empty or a try fails. An unfinished row is retried later."""
        try:
            if webhook := await self._stored(Webhook.all_tenants.filter(id=key).first):
                await self._deliver(webhook)
        except Unavailable:
            return
        except Exception:
            logger.exception("A webhook could not be delivered")

    async def _deliver(self, webhook: Webhook) -> None:
        try:
            http = _client_for(webhook)
        except OSError as unreadable:
            await self._stored(_show_error, webhook, UNREADABLE.format(unreadable))
            return
        async with http:
            while taken := await self._stored(_take, webhook):
                row, message = taken
                error = await _post(http, webhook, message)
                await self._stored(_settle, webhook, row, error)
                if error:
                    return

    async def _stored(self, function: Callable[..., T], *arguments: Any, **named: Any) -> T:
        call = borrowed_connection()(function)
        return await asyncio.wrap_future(self.database.submit(call, *arguments, **named))


def _client_for(webhook: Webhook) -> "httpx2.AsyncClient":
    import httpx2

    from fanout_platform.client.http import route_options

    return httpx2.AsyncClient(follow_redirects=False, timeout=None, **route_options(webhook.url))


def _take(webhook: Webhook) -> tuple[Outbox, Message] | None:
    while rows := outbox.take(webhook.consumer, keys=1, hold_seconds=HOLD_SECONDS):
        if message := message_for(webhook, rows[0].keys[0]):
            return rows[0], message
        outbox.finish(rows)
    return None


async def _post(http: "httpx2.AsyncClient", webhook: Webhook, message: Message) -> str | None:
    """Send a message, and return the error if that failed. The reply's body is never read."""
    import httpx2
    import standardwebhooks

    now, signer = datetime.now(UTC), standardwebhooks.Webhook(webhook.secret)
    headers = {
        "content-type": "application/json",
        "user-agent": "fanout-platform",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": signer.sign(message.id, now, message.body),
    }
    try:
        async with (
            asyncio.timeout(REPLY_SECONDS),
            http.stream("POST", webhook.url, content=message.body, headers=headers) as response,
        ):
            return None if response.is_success else f"HTTP {response.status_code}"
    except TimeoutError:
        return f"no reply within {REPLY_SECONDS} s"
    except httpx2.ConnectError as error:
        is_unknown = re.search("local issuer|self.signed", str(error))
        return f"cannot connect: {error}{PRIVATE_AUTHORITY if is_unknown else ''}"
    except httpx2.HTTPError as error:
        return type(error).__name__  # its text may quote the reply


def _settle(webhook: Webhook, row: Outbox, error: str | None) -> None:
    if error:
        outbox.postpone([row])
        _show_error(webhook, error)
    else:
        outbox.finish([row])
        Webhook.all_tenants.filter(id=webhook.id).update(delivered_at=Now(), last_error=None)


def _show_error(webhook: Webhook, error: str) -> None:
    if Webhook.all_tenants.filter(id=webhook.id).exclude(last_error=error).update(last_error=error):
        fields = {"webhookId": webhook.public_id}
        logger.warning("A webhook fails, and will be retried: %s", error, extra={"fields": fields})
