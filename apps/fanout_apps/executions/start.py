"""Starting an execution: each kind of body goes to a driver, a built-in capability of that kind.

A driver's input is the body as it was sent, with `maxParallel` if that was given: `{stages}`,
`{goal}` or `{workload, input}`. A body is refused unless its driver is in the catalog, so a worker
declares `GOAL_DRIVER` only if it has a model, and `workload_driver(name)` for each workload.
"""

from typing import Any

from fanout_apps.executions import operations
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Watch
from fanout_apps.fanouts.catalog import INTERNAL, matches
from fanout_apps.fanouts.dispatch import (
    Batch,
    accepted_before,
    admit,
    admit_as_root,
    create_once,
    traced,
)
from fanout_apps.fanouts.events import recording_refusals
from fanout_apps.fanouts.models import Capability
from fanout_apps.tenants.callers import Caller
from fanout_apps.tenants.models import Organization
from fanout_platform.contracts.executions import Execution, GetExecutionRequest, Stage, StartRequest
from fanout_platform.contracts.fanouts import Task
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, did_you_mean

STAGES_DRIVER = f"{INTERNAL}stages"
GOAL_DRIVER = f"{INTERNAL}goal"
BODY = ("stages", "goal", "workload", "input", "maxParallel")


def workload_driver(name: str) -> str:
    return f"{INTERNAL}workload/{name}"


def start(caller: Caller, request: StartRequest) -> Execution | Watch[Execution]:
    read = GetExecutionRequest(
        execution_id=ids.as_execution_id(_accept(caller, request)),
        wait_seconds=request.wait_seconds,
        max_bytes=request.max_bytes,
    )
    return operations.get(caller, read)


def check_stages(tenant_id: int, stages: list[Stage]) -> None:
    """Refuse now whatever a stage's dispatch would refuse later."""
    for index, stage in enumerate(stages):
        try:
            if stage.reduce is None:
                admit_as_root(tenant_id, stage.tasks or [])
            else:
                _check_reducer(tenant_id, stage.reduce)
        except FanoutError as refusal:
            joint = "." if refusal.detail.startswith(("tasks[", "reduce:")) else ": "
            detail = f"stages[{index}]{joint}{refusal.detail}"
            raise type(refusal)(refusal.code, detail, refusal.status) from None


def _accept(caller: Caller, request: StartRequest) -> str:
    options = request.model_copy(update={"name": request.name or request.workload})
    with recording_refusals():
        try:
            batch = admit_execution(caller.tenant_id, request)
        except FanoutError:
            task = Task.model_construct(capability_name=_driver_name(request), input=_body(request))
            if earlier := accepted_before([task], options):
                return earlier
            raise
    with traced(caller, 1) as sender:
        return create_once(sender, batch, options, depth=0)[0]


def _body(request: StartRequest) -> dict[str, Any]:
    body = {k: v for k, v in request.wire().items() if k in BODY and v is not None}
    if request.workload is not None:
        body["input"] = request.input
    return body


def admit_execution(tenant_id: int, request: StartRequest) -> Batch:
    check_stages(tenant_id, request.stages or [])
    payloads.serialize_input(request.input, "input")
    text = payloads.dumps(_body(request))
    payloads.check_size(payloads.byte_size(text), "The request", payloads.MAX_REQUEST_BYTES)
    return Batch([_driver_for(tenant_id, request)], [None], text)


def _driver_name(request: StartRequest) -> str:
    if request.workload is not None:
        return workload_driver(request.workload)
    return STAGES_DRIVER if request.stages else GOAL_DRIVER


def _driver_for(tenant_id: int, request: StartRequest) -> int:
    globs = Organization.objects.get(tenants=tenant_id).capabilities
    internal = Capability.objects.filter(name__startswith=INTERNAL).values_list("name", "id")
    drivers = {name: key for name, key in internal if name == STAGES_DRIVER or matches(name, globs)}
    name = _driver_name(request)
    if name not in drivers:
        raise _no_driver(request, name, list(drivers), restricted=not matches(name, globs))
    return drivers[name]


def _no_driver(request: StartRequest, name: str, known: list[str], restricted: bool) -> FanoutError:
    if request.stages:
        return FanoutError("no_worker", "No worker has started yet. Start one: fanout worker")
    allow = f"Have an operator add {name} to the globs of: fanout limits ORG --capabilities"
    if request.workload is None:
        remedy = allow if restricted else "Start a worker with FANOUT_MODEL set."
        return FanoutError("no_model", f"This tenant has no model to plan a goal. {remedy}")
    prefix = workload_driver("")
    workloads = [each.removeprefix(prefix) for each in known if each.startswith(prefix)]
    remedy = allow if restricted else "Start a worker that has it: fanout worker --workloads DIR"
    remedy = did_you_mean(request.workload, workloads) or remedy
    return FanoutError(
        "unknown_workload", f"This tenant has no workload {request.workload!r}. {remedy}"
    )


def _check_reducer(tenant_id: int, name: str) -> None:
    try:
        admit(tenant_id, [Task(capability_name=name, input=[])])
    except FanoutError as refusal:
        if refusal.code == "unknown_capability":
            detail = refusal.detail.replace("tasks[0]", "reduce", 1)
            raise FanoutError(refusal.code, detail) from None
        # The empty list may be refused for its length. Only a wrong type is the caller's mistake.
        if "is not of type" in refusal.detail:
            raise FanoutError(
                refusal.code, f"reduce: {name} must take a list, which holds a group of outputs."
            ) from None
