"""Changing the limits, the priority and the start of unfinished work."""

from datetime import UTC, datetime
from typing import Any

from django import forms
from pydantic.alias_generators import to_camel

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
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.queries.status import scheduling
from fanout_platform.contracts.control import UPDATE
from fanout_platform.errors import FanoutError


def _in_utc(moment: datetime) -> str:
    """As a browser's picker takes it. A time with no zone is in UTC already."""
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.replace(tzinfo=None).isoformat(timespec="seconds")


class UtcTime(forms.CharField):
    """It is read in UTC, where Django's own field would use the project's zone."""

    widget = forms.TextInput({"type": "datetime-local", "step": 1})

    def to_python(self, value: Any) -> str:
        if not (text := super().to_python(value)):
            return ""
        try:
            return _in_utc(datetime.fromisoformat(text))
        except (ValueError, OverflowError):
            raise forms.ValidationError("Enter a date and a time.") from None


class UpdateForm(EditForm):
    """It offers only the fields that `initial` has."""

    max_parallel = forms.IntegerField(
        label="Runs at once", min_value=1, required=False, help_text="Empty if it has no limit."
    )
    priority = forms.IntegerField(
        label="Priority",
        min_value=-100,
        max_value=100,
        required=False,
        help_text="From -100 to 100. Higher goes first in its tenant.",
    )
    max_cost_usd = forms.FloatField(
        label="Budget in US dollars", required=False, help_text="What it has spent counts."
    )
    timeout_seconds = forms.FloatField(
        label="Timeout in seconds", required=False, help_text="It counts from the start."
    )
    start_at = UtcTime(label="Start in UTC", required=False)

    def __init__(self, data: Any, *, initial: Fields) -> None:
        super().__init__(data, initial=initial)
        # One that was offered a moment ago stays, so that the operation says why it is too late.
        for name in self.stored.keys() - initial.keys() - self.data.keys():
            del self.fields[name], self.stored[name]


def _find(viewer: Viewer, public_id: str) -> Target:
    fanout = viewer.fanout(public_id)
    obstacle = "It has ended. Retry takes a new budget and timeout." if fanout.ended_at else None
    return owned(viewer, fanout, fanout.callers_id, fanout.name, obstacle=obstacle)


def _settings(fanout: Fanout) -> Fields:
    """Those that can still change, as they are now."""
    used = scheduling(fanout)
    settings = {
        name: used.get(name) for name in ("max_parallel", "max_cost_usd", "timeout_seconds")
    }
    if not fanout.parent_run_id:
        settings["priority"] = fanout.priority
    if fanout.start_at or not fanout.started_at:
        settings["start_at"] = _in_utc(fanout.start_at) if fanout.start_at else ""
    return settings


def _update(viewer: Viewer, fanout: Fanout, changes: Fields) -> Fields:
    asked = {to_camel(name): value for name, value in changes.items()}  # as a refusal names them
    request = UPDATE.request.parse({"fanoutId": fanout.callers_id} | asked)
    invoke(viewer.caller(fanout.tenant_id), UPDATE, request)
    return _settings(viewer.fanout(fanout.public_id))


@Action("update", "Update", "operate", _find, UpdateForm, initial=_settings)
def _edit(viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    """What you edit applies at once, to this work and to what is unfinished below it. A budget or
    a timeout that it has already passed stops it."""
    labels = {name: field.label for name, field in UpdateForm.base_fields.items()}
    if emptied := [labels[name] for name, value in fields.items() if value in (None, "")]:
        raise FanoutError("invalid_request", f"“{emptied[0]}” can be changed, but not removed.")
    if "start_at" in fields:
        fields["start_at"] += "Z"
    before = _settings(fanout)
    after = _update(viewer, fanout, fields) if fields else before
    changes = [
        f"{labels[name]}: {_spelled(before[name])} → {_spelled(value)}."
        for name, value in after.items()
        if before.get(name, value) != value
    ]
    return Done(" ".join(changes)) if changes else Unchanged("Nothing changed.")


@Action("start-now", "Start now", "operate", _find)
def _start_now(viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    """End its delay. Its timeout counts from now."""
    if not fanout.is_delayed:
        return Unchanged("It was not delayed, so nothing changed.")
    _update(viewer, fanout, {"delay_seconds": 0})
    return Done("It is no longer delayed.")


def _spelled(value: object) -> str:
    return "none" if value in (None, "") else str(value).removesuffix(".0")
