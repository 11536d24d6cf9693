"""One fan-out, with why it has not finished, and one run, with its payloads and attempts."""

from typing import get_args

from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect

from fanout_apps.console.journal import journal_of
from fanout_apps.console.pages import PAGE_SIZE, Request, newest_first, number, show
from fanout_apps.console.rendering import render
from fanout_apps.console.searching import SEARCHED_RUNS
from fanout_apps.console.timeline import ATTEMPT_ENDINGS, EVENT_WORDS, timeline
from fanout_apps.console.viewer import PAYLOADS
from fanout_apps.console.views.failures import explained
from fanout_apps.console.views.graph import TROUBLED_FIRST
from fanout_apps.console.views.payloads import folded_payloads
from fanout_apps.console.views.questions import asked_of
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import title_of
from fanout_apps.fanouts.models import Event, Fanout, Run
from fanout_apps.fanouts.models.fanout import PARENT_LABEL
from fanout_apps.fanouts.models.history import MODEL_CALLED, MODEL_FAILED, TOOL_CALLED, TOOL_REFUSED
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.queries.aggregate import keys_in_status
from fanout_apps.fanouts.queries.merges import merge_of
from fanout_apps.recall.searching import similar
from fanout_platform.contracts.fanouts import RunStatus
from fanout_platform.contracts.logs import LOGS, LogLine, LogsRequest

SHOWN_EVENTS, SHOWN_NESTED, SHOWN_MARKS = 20, 30, 500
SHOWN_LINES = 5000
TONES = {"warning": "partial", "error": "failed", "critical": "failed", "notice": "pending"}
CALLS = (MODEL_CALLED, MODEL_FAILED, TOOL_CALLED, TOOL_REFUSED)


def fanout(request: Request, public_id: str) -> HttpResponse:
    viewer = request.viewer
    row = viewer.fanout(public_id)
    if not row.depth:
        return redirect("fanout_console:execution", row.callers_id)
    children, next_child = _children(request, row)
    log = viewer.rows(Event).filter(fanout=row).defer("traceback")
    endings = log.filter(kind__in=ATTEMPT_ENDINGS, run_id__in=[run.id for run in children])
    events = log.filter(kind__in=EVENT_WORDS).select_related("run").order_by("-id")
    # Of too many fan-outs below, the troubled are shown. Each then comes under its parent.
    nested = row.subtree().exclude(id=row.id).annotate(parent_label=PARENT_LABEL)
    below = list(nested.order_by(*TROUBLED_FIRST)[: SHOWN_NESTED + 1])
    return show(
        request,
        "fanout",
        row.name or "Fan-out",
        fanout=row,
        tenant=viewer.tenants[row.tenant_id],
        may_operate=viewer.may_in("operate", row.tenant_id),
        live=not row.ended_at,
        above=_runs_above(row),
        below=sorted(below[:SHOWN_NESTED], key=lambda each: (each.ancestor_runs, each.id)),
        more_below=len(below) > SHOWN_NESTED,
        children=children,
        next_child=next_child,
        searched=SEARCHED_RUNS,
        statuses=get_args(RunStatus),
        timeline=timeline(row, children, endings.order_by("-id")[:SHOWN_MARKS]),
        events=events.defer(*(f"run__{name}" for name in PAYLOADS))[:SHOWN_EVENTS],
        **explained(request, row),
    )


def conflicts(request: Request, public_id: str) -> HttpResponse:
    """It is loaded apart from its page, because the first reader of a merge reads every output."""
    row = request.viewer.fanout(public_id)
    return render(request, "console/parts/conflicts.html", merge_of(row) if row.ended_at else {})


def _runs_above(row: Fanout) -> QuerySet[Run]:
    runs = Run.all_tenants.filter(id__in=row.ancestor_runs).select_related("fanout", "capability")
    return runs.defer(*PAYLOADS).order_by("id")


def _children(request: Request, row: Fanout) -> tuple[list[Run], int | None]:
    """A page of them, and the index at which the next one starts."""
    start, first = min(number(request, "from"), row.total), ids.first_run_key(row.id)
    runs, stop = Run.all_tenants.defer(*PAYLOADS), row.total
    status = request.GET.get("status")
    if label := request.GET.get("label"):
        stop = min(start + SEARCHED_RUNS, stop)
        runs = runs.filter(Q(status=status) if status else Q(), label__icontains=label)
    elif status:
        runs = runs.filter(id__in=keys_in_status(row, status, start, PAGE_SIZE + 1))
    runs = runs.filter(id__gte=first + start, id__lt=first + stop).order_by("id")
    found = list(runs.prefetch_related("capability")[: PAGE_SIZE + 1])
    if len(found) > PAGE_SIZE:
        return found[:PAGE_SIZE], found[PAGE_SIZE].index
    return found, stop if stop < row.total else None


def run(request: Request, public_id: str) -> HttpResponse:
    viewer = request.viewer
    row = viewer.run(public_id)
    log = viewer.rows(Event).filter(fanout=row.fanout_id, run=row).order_by("-id")
    endings = list(log.filter(kind__in=ATTEMPT_ENDINGS)[:PAGE_SIZE])
    lines = invoke(viewer.caller(row.tenant_id), LOGS, LogsRequest(run_id=public_id)).lines
    below = viewer.rows(Fanout).filter(parent_run=row).select_related("root").order_by("id")
    return show(
        request,
        "run",
        row.label or title_of(row.capability.name),
        run=row,
        tenant=viewer.tenants[row.tenant_id],
        may_operate=viewer.may_in("operate", row.tenant_id),
        live=not row.completed_at,
        above=_runs_above(row.fanout),
        below=below[:PAGE_SIZE],
        payloads=folded_payloads(row),
        calls=newest_first(request, log.filter(kind__in=CALLS)),
        similar=similar(row.tenant_id, row.id) if row.status == "completed" else [],
        endings=endings,
        log=[_log_row(line) for line in lines[-SHOWN_LINES:]],
        journal=journal_of(request, row),
        log_is_cut=len(lines) > SHOWN_LINES,
        questions=asked_of(viewer).filter(run=row).order_by("id")[:PAGE_SIZE],
        last_is_open=row.attempts and not any(each.attempts == row.attempts for each in endings),
    )


def _log_row(line: LogLine) -> tuple[str, str | None, str]:
    heading = f"{line.at:%H:%M:%S} #{line.attempt} {line.level:7}"
    return heading, TONES.get(line.level), line.text.expandtabs()
