"""Actions on schedules. Each calls the API's own operation."""

from dataclasses import replace
from typing import Any

from django import forms
from django.urls import reverse

from fanout_apps.console.actions.accounts import find_tenant
from fanout_apps.console.actions.base import Action, Done, EditForm, Fields, Target, Unchanged
from fanout_apps.console.pages import pretty
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.operations import invoke
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.models import Tenant
from fanout_platform.contracts import schedules as contract
from fanout_platform.contracts.base import Operation
from fanout_platform.data import payloads
from fanout_platform.db.transactions import Lock, locked
from fanout_platform.errors import Conflict

EXAMPLE = '{"tasks": [{"capabilityName": "text.count", "input": "the news"}]}'
LONGEST_EDITED = 100_000  # characters of a request; a form carries it twice


class Lines(forms.CharField):
    def to_python(self, value: Any) -> str:
        """A browser sends each new line as two characters, which would count as an edit."""
        return str(super().to_python(value)).replace("\r\n", "\n")


class TermsForm(forms.Form):
    cron = forms.CharField(
        label="Cron line",
        help_text="30 2 * * * is 02:30 daily: minute, hour, day of month, month and day of week.",
    )
    timezone = forms.CharField(label="Time zone", initial="UTC", help_text="As in Europe/Berlin.")
    overlap = forms.ChoiceField(
        label="While earlier work is unfinished",
        choices=[
            ("skip", "Skip the time"),
            ("allow", "Fire anyway"),
            ("cancel", "Cancel that work"),
        ],
    )
    kind = forms.ChoiceField(
        label="It sends", choices=[("dispatch", "A dispatch"), ("execution", "An execution")]
    )
    body = Lines(
        label="Request",
        widget=forms.Textarea({"rows": 8, "class": "c-id"}),
        help_text=f"As JSON. A dispatch is like {EXAMPLE}",
    )


class NewScheduleForm(TermsForm):
    name = forms.CharField(help_text="As in nightly-report. Its fan-outs have this name too.")
    field_order = ("name",)


class EditScheduleForm(EditForm, TermsForm):
    pass


def _find(viewer: Viewer, title: str) -> Target:
    """Its id is what the audit log calls it, as in `nightly in acme/prod`."""
    name, _, tenant = title.partition(" in ")
    schedule = viewer.schedule(tenant, name)
    return Target(title, title, schedule.tenant.organization_id, schedule)


def _find_editable(viewer: Viewer, title: str) -> Target:
    target = _find(viewer, title)
    if len(target.row.body) <= LONGEST_EDITED:
        return target
    return replace(target, obstacle="It is too large for a form. Use fanout schedules create.")


def terms_of(schedule: Schedule) -> Fields:
    body = payloads.loads(schedule.body)
    del body["name"]  # it is the schedule's own
    terms = {name: getattr(schedule, name) for name in ("cron", "timezone", "overlap", "kind")}
    return terms | {"body": pretty(body)}


def _call(viewer: Viewer, schedule: Schedule, operation: Operation[Any]) -> Any:
    request = operation.request.parse({"name": schedule.name})
    return invoke(viewer.caller(schedule.tenant_id), operation, request)


def _save(viewer: Viewer, tenant: Tenant, fields: Fields) -> Done:
    terms = {name: fields[name] for name in ("name", "cron", "timezone", "overlap")}
    body = payloads.parse(fields["body"], "The request")
    request = contract.CREATE.request.parse(terms | {fields["kind"]: body})
    saved = invoke(viewer.caller(tenant.id), contract.CREATE, request)
    return Done(
        f"Saved {saved.name}. {saved.meaning}, in {saved.timezone}.",
        leads_to=reverse("fanout_console:schedule", args=[tenant.name, saved.name]),
    )


@Action("create-schedule", "Create schedule", "operate", find_tenant, NewScheduleForm)
def _create(viewer: Viewer, tenant: Tenant, fields: Fields) -> Done:
    """The request is checked now, and sent at each time of the cron line."""
    with locked((Lock.SCHEDULES, tenant.id)):  # the operation would replace one of that name
        is_taken = Schedule.all_tenants.filter(tenant=tenant, name=fields["name"]).exists()
        if not is_taken:
            return _save(viewer, tenant, fields)
    raise Conflict("name_taken", f"{fields['name']} exists. Edit it, or choose another name.")


@Action(
    "edit-schedule", "Edit schedule", "operate", _find_editable, EditScheduleForm, initial=terms_of
)
def _edit(viewer: Viewer, schedule: Schedule, fields: Fields) -> Done:
    """It applies from the next firing on. A paused schedule stays paused."""
    if not fields:
        return Unchanged("Nothing changed.")
    return _save(viewer, schedule.tenant, terms_of(schedule) | fields | {"name": schedule.name})


@Action("pause-schedule", "Pause schedule", "operate", _find, bulk=True)
def _pause(viewer: Viewer, schedule: Schedule, fields: Fields) -> Done:
    """The schedule stops firing. Work that it has started goes on."""
    if not schedule.next_at:
        return Unchanged("It was paused already.")
    _call(viewer, schedule, contract.PAUSE)
    return Done("Paused.")


@Action("resume-schedule", "Resume schedule", "operate", _find, bulk=True)
def _resume(viewer: Viewer, schedule: Schedule, fields: Fields) -> Done:
    """The schedule fires again. The times that have passed are not made up."""
    if schedule.next_at:
        return Unchanged("It was not paused.")
    _call(viewer, schedule, contract.RESUME)
    return Done("Resumed.")


@Action("run-schedule", "Run now", "operate", _find)
def _run(viewer: Viewer, schedule: Schedule, fields: Fields) -> Done:
    """The schedule fires now, even if it is paused, and treats its unfinished work as at any other
    time. Its next time stays."""
    firing = _call(viewer, schedule, contract.RUN)
    return Done(f"Started {firing.fanout_id or firing.execution_id}.")


@Action("delete-schedule", "Delete schedule", "operate", _find, destructive=True, bulk=True)
def _delete(viewer: Viewer, schedule: Schedule, fields: Fields) -> Done:
    """The schedule never fires again. Work that it has started stays, and goes on."""
    _call(viewer, schedule, contract.DELETE)
    return Done("Deleted.", leads_to=reverse("fanout_console:schedules"))
