"""Reading, cancelling and retrying executions."""

from functools import partial
from operator import attrgetter

from fanout_apps.executions.models import Execution
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch, now_or_later
from fanout_apps.fanouts.cache.outputs import keep_no_output
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries import lookups
from fanout_apps.fanouts.queries.failures import failed_below
from fanout_apps.fanouts.queries.lookups import find_run_key
from fanout_apps.fanouts.queries.results import shown_output
from fanout_apps.fanouts.queries.status import counts, savings, scheduling
from fanout_apps.fanouts.transitions import control
from fanout_apps.fanouts.transitions.retry import reopen
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import executions as contract
from fanout_platform.contracts.control import CancelRequest
from fanout_platform.contracts.fanouts import Counts
from fanout_platform.contracts.runs import Excerpt, RunRequest
from fanout_platform.errors import no_previous_stage, not_found


def find_execution(execution_id: str) -> Execution:
    uuid = ids.parse_uuid("exe", execution_id)
    if found := uuid and Execution.objects.filter(uuid=uuid).first():
        return found
    raise not_found("execution", execution_id)


def get(
    caller: Caller, request: contract.GetExecutionRequest
) -> contract.Execution | Watch[contract.Execution]:
    read = partial(read_execution, request.execution_id, request)
    uuid = ids.parse_uuid("exe", request.execution_id)
    return now_or_later(Watch(uuid, request.wait_seconds, read, attrgetter("at_rest")))


def read_execution(execution_id: str, wanted: Excerpt) -> contract.Execution:
    execution = find_execution(execution_id)
    output = reason = None
    if execution.ended_at:
        driver = execution.driver()
        output = driver.output if driver.status == "completed" else None
        reason = execution.outcome_reason if driver.status == "completed" else driver.error
    failed = failed_below(execution) if execution.ended_at else 0
    return contract.Execution.from_row(
        _summary(execution),
        **scheduling(execution),
        stages=[
            contract.StageStatus(fanout_id=each.public_id, status=each.state, name=each.name)
            for each in execution.stages()
        ],
        **shown_output(output, wanted),
        error_reason=reason,
        **savings(execution),
        **({"failed_below": failed} if failed else {}),
    )


def list_executions(
    caller: Caller, request: contract.ListExecutionsRequest
) -> contract.ExecutionList:
    filters = request.model_dump(include={"name", "parent_message_id"}, exclude_none=True)
    if request.status:
        filters["state"] = request.status
    if request.cursor:
        filters["id__lt"] = find_execution(request.cursor).id
    page, cursor = lookups.newest_first(Execution.objects.filter(**filters), request.limit)
    return contract.ExecutionList(executions=list(map(_summary, page)), next_cursor=cursor)


def previous(caller: Caller, request: RunRequest) -> Counts:
    """The counts of the stage before the one that a run is in, however deeply it is nested."""
    own = Fanout.objects.get(id=ids.fanout_key_of(run := find_run_key(request.run_id)))
    keep_no_output([*own.ancestor_runs, run])
    execution = Execution.objects.filter(id=own.root_id).first()
    if execution and own.depth:
        stage = Fanout.objects.get(id=[*own.ancestor_keys, own.id][1])
        if before := execution.stages().filter(id__lt=stage.id).exclude(name=stage.name).last():
            return Counts(**counts(before))
    raise no_previous_stage()


def cancel(caller: Caller, request: contract.CancelExecutionRequest) -> contract.Execution:
    control.cancel(caller, CancelRequest(fanout_id=find_execution(request.execution_id).public_id))
    return read_execution(request.execution_id, Excerpt(max_bytes=request.max_bytes))


def retry(caller: Caller, request: contract.RetryExecutionRequest) -> contract.RetriedExecution:
    retried = reopen(caller, find_execution(request.execution_id), request, None)
    execution = read_execution(request.execution_id, Excerpt())
    fields = {name: getattr(execution, name) for name in execution.model_fields_set}
    return contract.RetriedExecution(**fields, retried=retried)


def _summary(execution: Execution) -> contract.ExecutionSummary:
    approval_id = execution.open_approval and ids.approval_id(execution.open_approval)
    return contract.ExecutionSummary.from_row(
        execution, execution_id=execution.public_id, status=execution.state, approval_id=approval_id
    )
