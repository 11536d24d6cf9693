"""Dispatching a capability by hand, and lifting a hold."""

from typing import NamedTuple

from django import forms
from django.http import Http404
from django.shortcuts import get_object_or_404
from django.urls import reverse

from fanout_apps.console.actions.base import Action, Done, Fields, Target, Unchanged
from fanout_apps.console.actions.schema_forms import SchemaForm
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.catalog import is_allowed, visible_to
from fanout_apps.fanouts.models import Capability, Throttle
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.transitions import holds
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts.fanouts import DISPATCH
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, Forbidden, NotFound


class Offer(NamedTuple):
    capability: Capability
    tenant: Tenant


class DispatchForm(SchemaForm):
    noun = "input"

    name = forms.CharField(
        label="Name of the fan-out",
        max_length=255,
        required=False,
        help_text="To find it by. Empty is the capability's name.",
    )


def _find_offer(viewer: Viewer, title: str) -> Target:
    """Its id is like `docs.review in acme/prod`."""
    name, _, tenants_name = title.partition(" in ")
    tenant = viewer.tenant(tenants_name)
    if not is_allowed(name, viewer.organizations[tenant.organization_id].capabilities):
        raise Http404
    capability = get_object_or_404(visible_to(tenant.id), name=name)
    return Target(title, title, tenant.organization_id, Offer(capability, tenant))


def _find_throttle(viewer: Viewer, key: str) -> Target:
    throttle = get_object_or_404(viewer.throttles(), key=key)
    if throttle.tenant_id:
        return Target(key, key, viewer.tenants[throttle.tenant_id].organization_id, throttle)
    if not viewer.sees_all:
        raise Forbidden("forbidden", "All tenants share this hold, so a superuser must lift it.")
    return Target(key, key, None, throttle)


@Action(
    "dispatch",
    "Dispatch",
    "operate",
    _find_offer,
    DispatchForm,
    initial=lambda offer: {"schema": payloads.loads(offer.capability.input_schema)},
)
def _dispatch(viewer: Viewer, offer: Offer, fields: Fields) -> Done:
    """It runs once with this input, as if one of the tenant's keys had sent it."""
    name = offer.capability.name
    task = {"capability_name": name, "input": fields["value"]}
    request = DISPATCH.request.parse({"tasks": [task], "name": fields["name"] or name})
    try:
        fanout_id = invoke(viewer.caller(offer.tenant.id), DISPATCH, request).fanout_id
    except FanoutError as refusal:
        refusal.detail = refusal.detail.removeprefix("tasks[0].")
        raise
    page = reverse("fanout_console:fanout", args=[fanout_id])
    return Done(f"Dispatched {fanout_id}.", leads_to=page)


@Action("lift-hold", "Lift", "operate", _find_throttle)
def _lift(viewer: Viewer, throttle: Throttle, fields: Fields) -> Done:
    """Queued runs start within a second, and so does the run that asked for the hold. If that would
    only ask again, cancel it first."""
    try:
        holds.lift(throttle.key)
    except NotFound:
        return Unchanged("It was no longer on hold.")
    return Done("Lifted the hold.")
