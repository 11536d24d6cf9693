"""Actions on tenants, their limits and their keys."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

from django import forms
from django.db.models import Q
from django.shortcuts import get_object_or_404

from fanout_apps.console.actions.base import (
    Action,
    Done,
    EditForm,
    Fields,
    Target,
    Unchanged,
    always,
    owned,
)
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.catalog import matches
from fanout_apps.fanouts.models import Capability
from fanout_apps.schedules.models import schedules_saved_by
from fanout_apps.tenants import accounts
from fanout_apps.tenants.models import ApiKey, Organization, Tenant
from fanout_platform.contracts.admin import still_scheduled
from fanout_platform.contracts.base import Role
from fanout_platform.data.durations import FOREVER, spelled
from fanout_platform.errors import Forbidden

COUNTED_LIMITS = ("width", "depth", "descendants", "concurrency")
# From what a field of the form holds to what `Limits` takes, where the two differ.
AS_LIMIT: dict[str, Callable[[Any], Any]] = {
    "concurrency": lambda count: count or 0,
    "capabilities": lambda globs: globs.replace(",", " ").split(),
    "retention": lambda age: age or FOREVER,
}
USES = {
    Role.READER: "reads work and its results",
    Role.DISPATCHER: "also starts and controls work",
    Role.APPROVER: "reads, approves and rejects",
    Role.WORKER: "runs the tenant's capabilities, as fanout worker --url",
}


class LimitsForm(EditForm):
    concurrency = forms.IntegerField(
        min_value=1, required=False, help_text="A tenant's runs at once. Empty is no limit."
    )
    width = forms.IntegerField(help_text="Tasks in one dispatch.")
    depth = forms.IntegerField(help_text="Levels of fan-outs.")
    descendants = forms.IntegerField(help_text="Runs under one root.")
    capabilities = forms.CharField(
        required=False,
        help_text="Globs, as docs.*, mail.send. Empty allows all.",
    )
    retention = forms.CharField(
        required=False,
        help_text="Finished work past this age, as 30d, is deleted. Empty keeps all.",
    )


class KeyForm(forms.Form):
    name = forms.CharField(max_length=255, required=False, help_text="What will use it.")
    role = forms.ChoiceField(choices=[(role.value, f"{role}: {USES[role]}") for role in Role])
    days = forms.IntegerField(
        label="Days until it expires",
        min_value=1,
        max_value=36500,
        required=False,
        help_text="Empty is never.",
    )
    logs = forms.BooleanField(required=False, help_text="It may read logs and tracebacks.")


class TenantForm(forms.Form):
    name = forms.CharField(help_text="ORG/WORKSPACE, as in acme/prod.")


def find_tenant(viewer: Viewer, name: str) -> Target:
    tenant = viewer.tenant(name)
    return Target(name, name, tenant.organization_id, tenant)


def _find_organization(viewer: Viewer, name: str) -> Target:
    organization = viewer.organization(name)
    return Target(name, name, organization.id, organization)


def _find_key(viewer: Viewer, public_id: str) -> Target:
    key = get_object_or_404(viewer.rows(ApiKey), public_id=public_id)
    return owned(viewer, key, public_id, key.name)


def _limits(organization: Organization) -> Fields:
    counted = {name: getattr(organization, name) for name in COUNTED_LIMITS}
    retention = spelled(organization.retention) if organization.retention else ""
    return counted | {"capabilities": " ".join(organization.capabilities), "retention": retention}


@Action("limits", "Change limits", "manage", _find_organization, LimitsForm, initial=_limits)
def _set_limits(viewer: Viewer, organization: Organization, fields: Fields) -> Done:
    """They apply at once to each of the organization's tenants."""
    before = _limits(organization)
    edited = {name: AS_LIMIT.get(name, int)(value) for name, value in fields.items()}
    organization = accounts.set_limits(organization.name, accounts.Limits.parse(edited))
    after = _limits(organization)
    changes = [
        f"{name} from {before[name] or 'no limit'} to {after[name] or 'no limit'}"
        for name in before
        if before[name] != after[name]
    ]
    if not changes:
        return Unchanged("The limits were already so, and nothing changed.")
    offered = Q(tenant=None) | Q(tenant__organization=organization)
    names = list(Capability.objects.filter(offered).values_list("name", flat=True))
    idle = [g for g in edited.get("capabilities", ()) if not any(matches(n, [g]) for n in names)]
    caveat = f" No capability matches {' or '.join(idle)} yet." if idle else ""
    return Done(f"Changed {', '.join(changes)}.{caveat}")


@Action("create-key", "Create key", "manage", find_tenant, KeyForm)
def _create_key(viewer: Viewer, tenant: Tenant, fields: Fields) -> Done:
    """The key is shown once. Only its hash is stored."""
    role = Role(fields["role"])
    # A key would otherwise be a way to a permission that its maker lacks.
    if (role is Role.APPROVER and not viewer.may_in("approve", tenant.id)) or (
        role in (Role.DISPATCHER, Role.WORKER) and not viewer.may_in("operate", tenant.id)
    ):
        raise Forbidden("forbidden", f"A {role} key could do more than you may. Ask a superuser.")
    expires_at = datetime.now(UTC) + timedelta(days=fields["days"]) if fields["days"] else None
    key, secret = accounts.create_key(
        tenant.name, role, name=fields["name"], expires_at=expires_at, logs=fields["logs"]
    )
    return Done(f"Made the {role} key {key.public_id}.", secret)


@Action("revoke-key", "Revoke", "manage", _find_key, destructive=True, bulk=True)
def _revoke_key(viewer: Viewer, key: ApiKey, fields: Fields) -> Done:
    """Every request with the key is refused from now on. This cannot be undone."""
    accounts.revoke_key(key.public_id)
    kept = still_scheduled(schedules_saved_by(key))
    if key.revoked_at:
        return Unchanged(f"It had already been revoked.{kept}")
    return Done(f"Revoked.{kept}")


@Action("create-tenant", "Create tenant", "manage", always("new", "A new tenant"), TenantForm)
def _create_tenant(viewer: Viewer, _: None, fields: Fields) -> Done:
    """A tenant has its own keys, work and recall."""
    managed = [o.name for o in viewer.organizations.values() if viewer.may("manage", o.id)]
    if not viewer.sees_all and fields["name"].partition("/")[0] not in managed:
        raise Forbidden("forbidden", f"You can add tenants only to {', '.join(managed)}.")
    if Tenant.objects.filter(name=fields["name"]).exists():
        return Unchanged(f"{fields['name']} exists already, so nothing was made.")
    return Done(f"Made {accounts.create_tenant(fields['name'])}.")
