"""Actions on work and on approvals. Each does what the API's operation does."""

from functools import partial
from typing import Any

from django import forms
from django.template.defaultfilters import pluralize

from fanout_apps.console.actions.base import (
    Action,
    Done,
    Fields,
    Perform,
    Target,
    Unchanged,
    always,
    owned,
)
from fanout_apps.console.viewer import Viewer
from fanout_apps.fanouts.models import Approval, Fanout
from fanout_apps.fanouts.operations import as_tenant, invoke
from fanout_apps.fanouts.queries.failures import has_unsuccessful_below
from fanout_apps.fanouts.transitions import control
from fanout_apps.fanouts.transitions.approvals import already_decided
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_platform.contracts import executions
from fanout_platform.contracts.approvals import DECIDE, LONGEST_NOTE
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.control import CANCEL, PAUSE, RETRY

SWEEP_SECONDS = 5
DEEP = "Also redo failures below runs that succeeded"
CANCEL_RUNS = "Stop the selected runs and everything below them. Their siblings go on."
RETRY_RUNS = "Run the selected runs again, if they failed or were cancelled."


class NewLimitsForm(forms.Form):
    max_cost_usd = forms.FloatField(
        label="New budget in US dollars",
        required=False,
        help_text="What it has spent still counts. Empty keeps the budget.",
    )
    timeout_seconds = forms.FloatField(
        label="New timeout in seconds",
        required=False,
        help_text="The clock starts again. Empty keeps the timeout.",
    )


class RetryForm(NewLimitsForm):
    field_order = ["deep"]
    deep = forms.BooleanField(
        label=DEEP,
        required=False,
        help_text="The runs above such a failure start again if they used its outcome.",
    )


class RunIds(forms.MultipleChoiceField):
    widget = forms.MultipleHiddenInput
    default_error_messages = {"required": "No run is selected. Go back and select some."}

    def valid_value(self, value: str) -> bool:
        return True  # the operation knows its fan-out's children


class RunsForm(forms.Form):
    run_ids = RunIds()


class RetryRunsForm(RetryForm, RunsForm):
    pass


class NoteForm(forms.Form):
    note = forms.CharField(max_length=LONGEST_NOTE, required=False, empty_value=None)


def _find_fanout(viewer: Viewer, public_id: str) -> Target:
    fanout = viewer.fanout(public_id)
    return owned(viewer, fanout, public_id, fanout.name)


def _cancel(viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    caller = viewer.caller(fanout.tenant_id)
    if as_tenant(caller, control.cancel_tree, caller, fanout):
        return Done("Cancelled.")
    return Unchanged("It had already been stopped or had ended, so nothing changed.")


def _cancel_runs(viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    caller, chosen = viewer.caller(fanout.tenant_id), list(dict.fromkeys(fields["run_ids"]))
    if not (ended := as_tenant(caller, control.cancel_runs, caller, fanout, chosen)):
        return Unchanged("Every selected run had already ended, so nothing changed.")
    rest = len(chosen) - ended
    return Done(f"Cancelled {_runs(ended)}." + (f" {rest:,} had already ended." if rest else ""))


def _set_paused(paused: bool, viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    caller = viewer.caller(fanout.tenant_id)
    if as_tenant(caller, control.set_paused, caller, fanout, paused):
        return Done("Paused." if paused else "Resumed.")
    if fanout.ended_at:
        return Unchanged("It had already ended, so nothing changed.")
    return Unchanged(f"It was {'already' if paused else 'not'} paused, so nothing changed.")


def retry(viewer: Viewer, fanout: Fanout, fields: Fields) -> Done:
    operation: Operation[Any] = RETRY if fanout.depth else executions.RETRY
    subject = "fanout_id" if fanout.depth else "execution_id"
    request = operation.request.parse({subject: fanout.callers_id, **fields})
    reply = invoke(viewer.caller(fanout.tenant_id), operation, request)
    if reply.retried:
        return Done(f"Retried {_runs(reply.retried)}.")
    if fanout.open_until:
        return Done("No run needed a retry. The job takes input again.")
    if not fields["deep"] and has_unsuccessful_below(fanout):
        return Unchanged(
            "Nothing was retried, but runs further below did not succeed. "
            f"To reach them, retry with “{DEEP}”."
        )
    which = "selected run" if "run_ids" in fields else "run"
    return Unchanged(f"Every {which} had succeeded, so nothing was retried.")


def _deep_if_needed(fanout: Fanout) -> Fields:
    """If all of its own runs succeeded, only a deep retry has anything to do."""
    return {"deep": fanout.completed == fanout.total and fanout.outcome in (None, "completed")}


def _runs(count: int) -> str:
    return f"{count:,} run{pluralize(count)}"


def _find_approval(viewer: Viewer, public_id: str) -> Target:
    approval = viewer.approval(public_id)
    obstacle = None if approval.status == "pending" else already_decided(approval).detail
    return owned(viewer, approval, public_id, approval.name, obstacle)


def _decide(decision: str, viewer: Viewer, approval: Approval, fields: Fields) -> Done:
    asked = {"approval_id": approval.public_id, "decision": decision, "hash": approval.hash}
    reply = invoke(viewer.caller(approval.tenant_id), DECIDE, DECIDE.request.parse(asked | fields))
    return Done(reply.status.capitalize() + (f": {reply.note}" if reply.note else "."))


@Action("sweep", "Sweep now", "operate", always("all", "All overdue work"))
def _sweep(viewer: Viewer, _: None, fields: Fields) -> Done:
    """Free the runs whose leases have expired, and enforce deadlines. Runs with a live worker
    are not touched."""
    swept = sweep(stopping_seconds=SWEEP_SECONDS)
    if not viewer.sees_all:  # the counts are of every organization
        return Done("Swept whatever was overdue.")
    if not swept.reclaimed + swept.woken + swept.stopped:
        return Unchanged("No run was overdue.")
    return Done(
        f"Swept: {swept.reclaimed} runs freed, {swept.woken} woken and {swept.stopped} stopped."
    )


def _offer(label: str, perform: Perform, consequence: str, **options: Any) -> None:
    name = label.lower().replace(" ", "-")
    Action(name, label, "operate", _find_fanout, consequence=consequence, **options)(perform)


def _offer_decision(decision: str, consequence: str, **options: Any) -> None:
    options |= {"preview": "console/parts/decision.html", "bulk": True}
    label, consequence = decision.capitalize(), f"{consequence} A decision is final."
    action = Action(decision, label, "approve", _find_approval, NoteForm, consequence, **options)
    action(partial(_decide, decision))


_offer("Cancel", _cancel, CANCEL.description, destructive=True, bulk=True)
_offer("Pause", partial(_set_paused, True), PAUSE.description, bulk=True)
_offer("Resume", partial(_set_paused, False), "Let its runs start again.", bulk=True)
_offer("Retry", retry, RETRY.description, form=RetryForm, initial=_deep_if_needed, bulk=True)
_offer("Cancel runs", _cancel_runs, CANCEL_RUNS, form=RunsForm, destructive=True)
_offer("Retry runs", retry, RETRY_RUNS, form=RetryRunsForm)
_offer_decision("approve", "Exactly what is shown here goes ahead.")
_offer_decision("reject", "What is shown here does not go ahead.", destructive=True)
