"""Actions on webhooks."""

from django import forms
from django.shortcuts import get_object_or_404

from fanout_apps.console.actions.accounts import find_tenant
from fanout_apps.console.actions.base import (
    Action,
    Done,
    EditForm,
    Fields,
    Target,
    Unchanged,
    owned,
)
from fanout_apps.console.viewer import Viewer
from fanout_apps.telemetry import delivery, webhooks
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.admin import EVENTS
from fanout_platform.errors import FanoutError


class WebhookForm(forms.Form):
    url = forms.CharField(label="URL")
    events = forms.MultipleChoiceField(
        choices=[(each, each) for each in EVENTS],
        initial=EVENTS,
        widget=forms.CheckboxSelectMultiple,
    )


class EditWebhookForm(EditForm, WebhookForm):
    pass


def _find(viewer: Viewer, public_id: str) -> Target:
    return owned(viewer, get_object_or_404(viewer.rows(Webhook), public_id=public_id), public_id)


def _editable(webhook: Webhook) -> Fields:
    return {"url": webhooks.shown_url(webhook), "events": webhook.events}


@Action("create-webhook", "Create webhook", "manage", find_tenant, WebhookForm)
def _create(viewer: Viewer, tenant: Tenant, fields: Fields) -> Done:
    """The URL is told of these events. Its signing secret is shown once."""
    made = webhooks.create(tenant.name, fields["url"], fields["events"])
    return Done(f"Made the webhook {made.webhook_id}.", made.secret)


@Action("edit-webhook", "Edit", "manage", _find, EditWebhookForm, initial=_editable)
def _edit(viewer: Viewer, webhook: Webhook, fields: Fields) -> Done:
    """It keeps its secret. What is undelivered goes to a new URL at once."""
    if not fields:
        return Unchanged("Nothing was edited, so nothing changed.")
    webhooks.change(webhook, **fields)
    # A URL often holds a token, and everyone in the organization reads the audit log.
    changes = {"url": "the URL", "events": f"the events to {', '.join(fields.get('events', ()))}"}
    return Done(f"Changed {' and '.join(changes[name] for name in fields)}.")


@Action("test-webhook", "Send a test", "manage", _find)
def _test(viewer: Viewer, webhook: Webhook, fields: Fields) -> Done:
    """One signed message of the type webhook.test is sent now, and is not tried again."""
    if error := delivery.send_test(webhook):
        raise FanoutError("webhook_failed", f"The test was not delivered: {error}")
    return Done("The receiver accepted the test.")


@Action("resend-webhook", "Resend", "manage", _find)
def _resend(viewer: Viewer, webhook: Webhook, fields: Fields) -> Done:
    """What is undelivered is tried now, without the wait that its failures have earned."""
    if not (queued := webhooks.resend(webhook)):
        return Unchanged("Nothing is undelivered, so nothing was sent.")
    return Done(f"Queued {queued:,} undelivered to be sent now.")


@Action("delete-webhook", "Delete", "manage", _find, destructive=True, bulk=True)
def _delete(viewer: Viewer, webhook: Webhook, fields: Fields) -> Done:
    """Nothing more is sent to it, not even what is undelivered."""
    return Done(f"Deleted, with {webhooks.delete(webhook.public_id).undelivered} undelivered.")
