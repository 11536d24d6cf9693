"""What an action is made of. The view in views/acting.py confirms, permits and audits them all."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django import forms

from fanout_apps.console.viewer import Permission, Viewer
from fanout_apps.tenants.models import TenantOwned

Fields = dict[str, Any]


@dataclass(frozen=True)
class Target:
    id: str
    title: str
    organization_id: int | None = None
    row: Any = None


@dataclass(frozen=True)
class Done:
    outcome: str
    secret: str | None = None  # shown once, and kept nowhere


@dataclass(frozen=True, kw_only=True)
class Action:
    name: str
    label: str
    consequence: str
    permission: Permission
    find: Callable[[Viewer, str], Target]
    perform: Callable[[Viewer, Any, Fields], Done]
    form: type[forms.Form] = forms.Form
    initial: Callable[[Any], Fields] = lambda row: {}
    preview: str | None = None  # a template that shows a target in full
    destructive: bool = False
    bulk: bool = True


def owned(viewer: Viewer, row: TenantOwned, public_id: str, title: str | None = None) -> Target:
    tenant = viewer.tenants[row.tenant_id]
    return Target(public_id, f"{title or public_id} in {tenant}", tenant.organization_id, row)
