from typing import Any, get_args

from django.db.models import Case, Func, IntegerField, QuerySet, When
from django.db.models.lookups import LessThan
from django.http import HttpResponse

from fanout_apps.console.pages import Request, newest_first, show
from fanout_apps.fanouts.models import Approval
from fanout_platform.contracts.approvals import ApprovalStatus

SMALL_BYTES = 16_000


def approvals(request: Request) -> HttpResponse:
    status = request.GET.get("status", "pending")
    rows = with_small_proposals(request.viewer.rows(Approval).filter(status=status))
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


def with_small_proposals(rows: QuerySet[Approval]) -> QuerySet[Any]:
    """For lists. A proposal too large for one has no `small_proposal`, and is read on its page."""
    size = Func("proposal", function="octet_length", output_field=IntegerField())
    small = Case(When(LessThan(size, SMALL_BYTES), then="proposal"))
    return rows.select_related("root").defer("proposal").annotate(small_proposal=small)
