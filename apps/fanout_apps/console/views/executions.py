"""Executions, and the approvals that they and other runs wait for."""

from typing import Any, get_args

from django.db.models import Case, QuerySet, When
from django.db.models.lookups import LessThan
from django.http import HttpResponse
from django.shortcuts import get_object_or_404

from fanout_apps.console.pages import PAGE_SIZE, Request, newest_first, show
from fanout_apps.console.stuck import stuck_fanouts
from fanout_apps.console.viewer import PAYLOADS
from fanout_apps.console.views.failures import explained
from fanout_apps.console.views.payloads import folded_payloads
from fanout_apps.executions.models import Execution
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Approval, Event, Run
from fanout_apps.fanouts.models.run import PROPOSAL_BYTES
from fanout_platform.contracts.approvals import ApprovalStatus
from fanout_platform.contracts.fanouts import ExecutionStatus

SHOWN_STAGES, SHOWN_APPROVALS = 4 * PAGE_SIZE, 10
SHOWN_ANYWAY = ("awaiting_children", "awaiting_approval")  # the page lists these already
SMALL_BYTES = 16_000


def executions(request: Request) -> HttpResponse:
    rows = request.viewer.rows(Execution)
    if status := request.GET.get("status"):
        rows = rows.filter(state=status)  # type: ignore[misc]
    if name := request.GET.get("name"):
        rows = rows.filter(name__icontains=name)
    return show(
        request,
        "executions",
        "Executions",
        live=True,
        statuses=get_args(ExecutionStatus),
        page=newest_first(request, rows),
        stuck=stuck_fanouts(request.viewer),
    )


def execution(request: Request, public_id: str) -> HttpResponse:
    viewer = request.viewer
    row = get_object_or_404(viewer.rows(Execution), uuid=ids.parse_uuid("exe", public_id))
    driver = viewer.rows(Run).defer(*PAYLOADS).get(id=row.driver_key)
    why = explained(request, row)
    asked = viewer.approvals().filter(root=row)
    return show(
        request,
        "execution",
        row.name or "Execution",
        fanout=row,
        tenant=viewer.tenants[row.tenant_id],
        may_operate=viewer.may_in("operate", row.tenant_id),
        live=not row.ended_at,
        causes=why["causes"],
        reasons=[each for each in why["reasons"] if each.code not in SHOWN_ANYWAY],
        stages=row.stages().select_related("root")[:SHOWN_STAGES],
        approvals=_with_small_proposals(asked).order_by("-decided_at", "id")[:SHOWN_APPROVALS],
        run=driver,
        cancel=_last_cancel(row) if row.state == "cancelled" else None,
        payloads=folded_payloads(driver),
    )


def _last_cancel(row: Execution) -> Event | None:
    """Cancelling a stage ends its execution too."""
    cancels = Event.all_tenants.filter(kind="agent.subagent.cancelled").order_by("id")
    return cancels.filter(fanout__in=row.subtree().filter(depth__lte=1)).last()


def approvals(request: Request) -> HttpResponse:
    status = request.GET.get("status", "pending")
    rows = _with_small_proposals(request.viewer.approvals().filter(status=status))
    if within := request.GET.get("within"):
        rows = rows.filter(root=request.viewer.fanout(within).root_id)
    return show(
        request,
        "approvals",
        "Approvals",
        live=True,
        shown=status,
        statuses=get_args(ApprovalStatus),
        page=newest_first(request, rows),
    )


def approval(request: Request, public_id: str) -> HttpResponse:
    return show(request, "approval", "Approval", approval=request.viewer.approval(public_id))


def _with_small_proposals(rows: QuerySet[Approval]) -> QuerySet[Any]:
    """Add `small_proposal` for a list to show. It is None if the proposal is too large for that."""
    small = Case(When(LessThan(PROPOSAL_BYTES, SMALL_BYTES), then="proposal"))
    return rows.defer("proposal").annotate(small_proposal=small)
