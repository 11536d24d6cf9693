"""What an action is made of. The view in views/acting.py confirms, permits and audits them all."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django import forms

from fanout_apps.console.viewer import Permission, Viewer
from fanout_apps.tenants.models import TenantOwned

Fields = dict[str, Any]

OVERTAKEN = "Someone has just changed it, and it is now {}. Send this again to replace that."


@dataclass(frozen=True)
class Target:
    id: str
    title: str
    organization_id: int | None = None
    row: Any = None
    obstacle: str | None = None  # why the action is sure to be refused


@dataclass(frozen=True)
class Done:
    outcome: str
    secret: str | None = None  # shown once, and kept nowhere
    leads_to: str | None = None  # a page to show next, in place of the one that it was asked from


class Unchanged(Done):
    """The action was allowed, and found nothing to do."""


class EditForm(forms.Form):
    """It gives only the fields that were edited, so an old tab cannot undo a newer change.

    Its initial values are the stored ones, and must be JSON values.
    """

    shown = forms.JSONField(widget=forms.HiddenInput, required=False)

    def __init__(self, data: Any, *, initial: Fields) -> None:
        super().__init__(None if data is None else data.copy(), initial=dict(initial))
        self.stored = {name: initial.get(name) for name in self.fields if name != "shown"}
        self.initial["shown"] = self.stored

    def clean(self) -> Fields:
        sent = self.cleaned_data.get("shown")
        shown, edited = self.stored | (sent if isinstance(sent, dict) else {}), {}
        for name, stored in self.stored.items():
            differs_from = partial(self.fields[name].has_changed, data=self[name].data)
            if name in self.errors or not (differs_from(shown[name]) and differs_from(stored)):
                continue
            edited[name] = self.cleaned_data[name]
            if shown[name] != stored:
                now = ", ".join(map(str, stored)) if isinstance(stored, list) else stored
                self.add_error(name, OVERTAKEN.format("empty" if now in (None, "") else now))
                shown[name] = stored
        self.data["shown"] = json.dumps(shown)  # type: ignore[index]
        return edited


Perform = Callable[[Viewer, Any, Fields], Done]
ACTIONS: dict[str, "Action"] = {}


@dataclass
class Action:
    """A button. As a decorator, it takes the function's docstring for its consequence."""

    name: str
    label: str
    permission: Permission
    find: Callable[[Viewer, str], Target]
    form: type[forms.Form] = forms.Form
    consequence: str | None = None
    initial: Callable[[Any], Fields] = lambda row: {}
    preview: str | None = None  # a template that shows a target in full
    destructive: bool = False
    bulk: bool = False
    do_not_call_in_templates = True

    def __call__(self, perform: Perform) -> Perform:
        self.perform, self.consequence = perform, self.consequence or perform.__doc__
        ACTIONS[self.name] = self
        return perform


def always(key: str, title: str) -> Callable[[Viewer, str], Target]:
    """The `find` of an action that concerns no row."""
    return lambda viewer, _: Target(key, title)


def owned(
    viewer: Viewer,
    row: TenantOwned,
    public_id: str,
    title: str | None = None,
    obstacle: str | None = None,
) -> Target:
    tenant = viewer.tenants[row.tenant_id]
    title = f"{title or public_id} in {tenant}"
    return Target(public_id, title, tenant.organization_id, row, obstacle)
