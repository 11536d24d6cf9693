"""Every action takes this path: find, permit, confirm, perform, audit."""

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from fanout_apps.console.actions import ACTIONS
from fanout_apps.console.actions.base import Action, Done, Fields, Target
from fanout_apps.console.models import AuditRecord
from fanout_apps.console.pages import PAGE_SIZE, Request, show
from fanout_apps.console.viewer import Viewer
from fanout_platform.errors import FanoutError, Forbidden


def act(request: Request, name: str) -> HttpResponse:
    if not (action := ACTIONS.get(name)):
        raise Http404
    back = request.GET.get("next", "")
    if not (back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)):
        back = reverse("fanout_console:index")
    if not (targets := _targets(request.viewer, action, request.GET.getlist("id"))):
        messages.warning(request, "Select at least one row first.", fail_silently=True)
        return redirect(back)

    initial = action.initial(targets[0].row) | {"run_ids": request.GET.getlist("run")}
    form = action.form(request.POST if request.method == "POST" else None, initial=initial)
    if form.is_valid():
        results = [_perform(request.viewer, action, each, form.cleaned_data) for each in targets]
        record, secret = results[0]
        if secret:
            return show(request, "secret", action.label, record=record, secret=secret, back=back)
        if len(targets) > 1 or not record.refused:
            for target, (record, _) in zip(targets, results, strict=True):
                level = messages.ERROR if record.refused else messages.SUCCESS
                text = f"{target.title}: {record.outcome}"
                messages.add_message(request, level, text, fail_silently=True)
            return redirect(back)
        form.add_error(None, record.outcome)
    return show(
        request,
        "confirm",
        action.label,
        status=400 if form.is_bound else 200,
        action=action,
        targets=targets,
        form=form,
        back=back,
    )


def _targets(viewer: Viewer, action: Action, public_ids: list[str]) -> list[Target]:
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


def _perform(
    viewer: Viewer, action: Action, target: Target, fields: Fields
) -> tuple[AuditRecord, str | None]:
    try:
        done, refused = action.perform(viewer, target.row, fields), False
    except FanoutError as refusal:
        done, refused = Done(refusal.detail), True
    record = AuditRecord.objects.create(
        actor=viewer.actor,
        organization_id=target.organization_id,
        action=action.label,
        target=target.id,
        outcome=done.outcome,
        refused=refused,
    )
    return record, done.secret
