"""Why a tree has not finished, its failures by cause, and the runs of one cause."""

import re
from typing import Any

from django.http import Http404, HttpResponse

from fanout_apps.console.pages import PAGE_SIZE, Request, number, show
from fanout_apps.console.viewer import PAYLOADS
from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.models.fanout import PARENT_LABEL
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.queries.failures import Causes, keys_with_cause
from fanout_platform.contracts.control import CAUSE_ID
from fanout_platform.contracts.insight import EXPLAIN, ExplainRequest


def explained(request: Request, row: Fanout) -> dict[str, Any]:
    """What parts/reasons.html and parts/failures.html show."""
    cursor = str(min(number(request, "causes"), row.descendants))
    question = ExplainRequest(fanout_id=row.public_id, cursor=cursor)
    reply = invoke(request.viewer.caller(row.tenant_id), EXPLAIN, question)
    reasons, causes = ([], reply.reasons) if row.ended_at else (reply.reasons, reply.failures)
    return {"reasons": reasons, "causes": Causes(causes, reply.next_cursor)}


def keys_of(row: Fanout, cause: str, start: int = 0, limit: int | None = None) -> list[int]:
    if not re.fullmatch(CAUSE_ID, cause):
        raise Http404
    return keys_with_cause(row, cause, start, limit)


def failures(request: Request, public_id: str, cause: str) -> HttpResponse:
    row, start = request.viewer.fanout(public_id), number(request, "from")
    keys = keys_of(row, cause, start, PAGE_SIZE + 1)
    runs = list(Run.all_tenants.filter(id__in=keys[:PAGE_SIZE]).defer(*PAYLOADS).order_by("id"))
    fanouts = Fanout.all_tenants.annotate(parent_label=PARENT_LABEL)
    return show(
        request,
        "failures",
        "Runs with one cause",
        fanout=row,
        may_operate=request.viewer.may_in("operate", row.tenant_id),
        cause=cause,
        runs=runs,
        fanouts=fanouts.in_bulk({run.fanout_id for run in runs}),
        following=len(keys) > PAGE_SIZE and start + PAGE_SIZE,
    )
