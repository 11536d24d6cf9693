from datetime import timedelta

from django.db.models.functions import Now
from standardwebhooks import Webhook as Verifier

from fanout_apps.fanouts.models import Outbox
from fanout_apps.telemetry.models import Webhook
from fanout_platform import admin
from tests.console.world import act, read
from tests.telemetry.conftest import receiver  # noqa: F401


def test_a_failing_webhook_is_tested_edited_and_resent(client, tenant, operator, receiver):  # noqa: F811
    url = receiver.url.replace("//", "//ann:hunter2@")
    made = admin.create_webhook(tenant.name, f"{url}/old")
    hook, queued = made.webhook_id, Outbox.all_tenants.filter(consumer__startswith="webhook")
    assert "Nothing is undelivered" in act(operator, "resend-webhook", hook).text
    receiver.statuses.append(500)
    assert "not delivered: HTTP 500" in act(operator, "test-webhook", hook).text
    assert "accepted the test" in act(operator, "test-webhook", hook).text
    post = receiver.posts[-1]
    assert Verifier(made.secret).verify(post.body, post.headers)["type"] == "webhook.test"

    client.dispatch([])
    queued.update(due_at=Now() + timedelta(hours=1))
    assert "Queued 1 undelivered" in act(operator, "resend-webhook", hook).text
    assert queued.filter(due_at__lte=Now()).count() == 1

    assert "hunter2" not in read(operator, f"act/edit-webhook/?id={hook}")
    events = {"events": "fanout.finished"}
    act(operator, "edit-webhook", hook, url=made.url, **events)
    assert Webhook.all_tenants.values_list("url", "events").get() == (
        f"{url}/old",
        [*events.values()],
    )
    assert (
        "in place of ***" in act(operator, "edit-webhook", hook, url=f"{made.url}er", **events).text
    )
    queued.update(due_at=Now() + timedelta(hours=1))
    act(operator, "edit-webhook", hook, url=f"{receiver.url}/token", **events)
    assert Webhook.all_tenants.values_list("url", "secret").get() == (
        f"{receiver.url}/token",
        made.secret,
    )
    assert queued.filter(due_at__lte=Now()).count() == 1
    assert "/token" not in read(operator, "audit/")
