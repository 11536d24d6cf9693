"""Every action takes this path: find, permit, confirm, perform once, audit, report."""

import re
from collections import Counter
from typing import NamedTuple

from django import forms
from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from pydantic.alias_generators import to_camel

from fanout_apps.console import audit
from fanout_apps.console.actions import ACTIONS
from fanout_apps.console.actions.base import Action, Done, Target, Unchanged
from fanout_apps.console.models import AuditRecord
from fanout_apps.console.pages import PAGE_SIZE, Request, show
from fanout_apps.console.viewer import Viewer
from fanout_platform.errors import FanoutError, Forbidden

WORST_FIRST = {messages.ERROR: "refused", messages.WARNING: "unchanged", messages.SUCCESS: "done"}


class Report(NamedTuple):
    level: int
    title: str
    outcome: str
    secret: str | None = None
    leads_to: str | None = None

    def __str__(self) -> str:
        return " ".join(f"{self.title}: {self.outcome}".splitlines())


def act(request: Request, name: str) -> HttpResponse:
    if not (action := ACTIONS.get(name)):
        raise Http404
    if not (targets := _targets(request, action)):
        return _back_with(request, messages.WARNING, "Select at least one row first.")
    initial = action.initial(targets[0].row) | {"run_ids": request.GET.getlist("run")}
    form = action.form(request.POST if request.method == "POST" else None, initial=initial)
    if not form.is_valid():
        return _confirm(request, action, targets, form)

    asked = {"actor": request.viewer.actor, "action": action.label}
    records, is_repeat = audit.begin(
        request,
        [AuditRecord(organization_id=t.organization_id, target=t.id, **asked) for t in targets],
    )
    if is_repeat:
        earlier = [Report(0, t.title, r.outcome) for t, r in zip(targets, records, strict=False)]
        words = "That form had been sent already, so it was not carried out again."
        return _back_with(request, messages.WARNING, words, *earlier)
    reports = [
        _perform(request.viewer, action, form, target, record)
        for target, record in zip(targets, records, strict=True)
    ]
    if len(reports) > 1:
        return _back_with_all(request, action, reports)
    [report] = reports
    if report.secret:
        return show(request, "secret", action.label, report=report, back=_back(request))
    if report.level != messages.ERROR:
        return _back_with(request, report.level, report, to=report.leads_to)
    form.add_error(None, report.outcome)
    return _confirm(request, action, _targets(request, action), form)


def _targets(request: Request, action: Action) -> list[Target]:
    viewer, public_ids = request.viewer, request.GET.getlist("id")
    most = PAGE_SIZE if action.bulk else 1
    if len(public_ids) > most:
        raise FanoutError("too_many", f"{action.label} takes at most {most} at a time.")
    if action.permission == "superuser" and not viewer.sees_all:
        raise Forbidden("forbidden", "Only a superuser may do this.")
    targets = [action.find(viewer, each) for each in dict.fromkeys(public_ids)]
    for target in targets:
        if not viewer.may(action.permission, target.organization_id):
            raise Forbidden(
                "forbidden",
                f"You lack the permission to {action.permission} here ({target.title}). "
                "A superuser can grant it under Staff.",
            )
    return targets


def _confirm(
    request: Request, action: Action, targets: list[Target], form: forms.Form
) -> HttpResponse:
    run_ids = form["run_ids"].value() if "run_ids" in form.fields else []
    return show(
        request,
        "confirm",
        action.label,
        status=400 if form.is_bound else 200,
        action=action,
        targets=targets,
        runs=request.viewer.runs(run_ids),
        is_open=not all(target.obstacle for target in targets),
        form=form,
        ticket=audit.new_ticket(),
        back=_back(request),
    )


def _perform(
    viewer: Viewer, action: Action, form: forms.Form, target: Target, record: AuditRecord
) -> Report:
    try:
        done = action.perform(viewer, target.row, form.cleaned_data)
        level = messages.WARNING if isinstance(done, Unchanged) else messages.SUCCESS
    except FanoutError as refusal:
        done, level = Done(_with_labels(refusal.detail, form)), messages.ERROR
    record.outcome, record.refused = done.outcome, level == messages.ERROR
    record.save(update_fields=["outcome", "refused"])
    return Report(level, target.title, done.outcome, done.secret, done.leads_to)


def _with_labels(refusal: str, form: forms.Form) -> str:
    """An operation names fields as the API does, and the reader knows them by their labels."""
    for field in form.visible_fields():
        name = f"(?:{re.escape(field.name)}|{re.escape(to_camel(field.name))})"
        where = rf"\b{name}\b" if "_" in field.name else rf"(?:^|(?<=; )){name}(?=[:\[])"
        refusal = f"“{field.label}”".join(re.split(where, refusal))
    return refusal


def _back_with_all(request: Request, action: Action, reports: list[Report]) -> HttpResponse:
    reports.sort(key=lambda report: list(WORST_FIRST).index(report.level))
    counts = Counter(WORST_FIRST[report.level] for report in reversed(reports))
    tally = ", ".join(f"{count} {word}" for word, count in counts.items())
    return _back_with(request, reports[0].level, f"{action.label}: {tally}.", *reports)


def _back_with(
    request: Request, level: int, *lines: str | Report, to: str | None = None
) -> HttpResponse:
    """One banner, in which the first line heads the others."""
    messages.add_message(request, level, "\n".join(map(str, lines)), fail_silently=True)
    return redirect(to or _back(request))


def _back(request: Request) -> str:
    back = request.GET.get("next", "")
    is_here = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    return back if is_here else reverse("fanout_console:index")
