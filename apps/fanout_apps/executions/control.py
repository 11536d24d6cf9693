"""Cancelling and retrying executions."""

from django.db.models import Q

from fanout_apps.executions.models import Execution
from fanout_apps.executions.reading import find_execution, read_execution
from fanout_apps.fanouts import control, retrying
from fanout_apps.fanouts.models import Approval, Fanout
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.stopping import in_lock_order, tree_lock
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import executions as contract
from fanout_platform.contracts.control import CancelRequest
from fanout_platform.contracts.runs import Excerpt


def cancel(caller: Caller, request: contract.CancelExecutionRequest) -> contract.Execution:
    control.cancel(caller, CancelRequest(fanout_id=find_execution(request.execution_id).public_id))
    return read_execution(request.execution_id, Excerpt(max_bytes=request.max_bytes))


def retry(caller: Caller, request: contract.RetryExecutionRequest) -> contract.Execution:
    execution = find_execution(request.execution_id)
    control.finish_stopping(execution.id)
    with tree_lock(execution.id):
        in_lock_order(execution.subtree())
        execution = find_execution(request.execution_id)
        if not retrying.is_repeat(execution, request):
            retrying.renew(execution, request.max_cost_usd, request.timeout_seconds)
            if execution.state != "completed":
                retrying.announce(caller, execution, request, _reopen(execution))
    return read_execution(request.execution_id, Excerpt())


def _reopen(execution: Execution) -> int:
    _forget_what_followed_a_failure(execution)
    SQL.run("rewind_driver", fanout=execution.id)
    replaced = Q(depth=1, dispatch_key=None)
    return retrying.reopen(list(execution.subtree().exclude(replaced).order_by("id")), None)


def _forget_what_followed_a_failure(execution: Execution) -> None:
    """The driver will dispatch these stages and ask at these gates again."""
    again = Q(status="rejected")
    if first := execution.stages().exclude(status="completed").first():
        later = execution.stages().filter(id__gt=first.id)
        Fanout.objects.filter(id__in=later).update(dispatch_key=None)
        again |= Q(requested_at__gt=first.created_at)
    Approval.objects.filter(again, run_id=execution.driver_key).update(superseded=True)
