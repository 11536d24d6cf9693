"""Checking an execution's stages, before any of them is dispatched."""

from fanout_apps.fanouts.admission import admit, admit_as_root
from fanout_platform.contracts.executions import Stage
from fanout_platform.contracts.fanouts import Task
from fanout_platform.errors import FanoutError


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


def _check_reducer(tenant_id: int, name: str) -> None:
    try:
        admit(tenant_id, [Task(capability_name=name, input=[])])
    except FanoutError as refusal:
        if refusal.code == "unknown_capability":
            raise FanoutError(
                refusal.code, refusal.detail.replace("tasks[0]", "reduce", 1)
            ) from None
        # Its schema may well ask for some outputs, as long as it takes a list.
        if "is not of type" in refusal.detail:
            raise FanoutError(
                refusal.code, f"reduce: {name} must take a list, which holds a group of outputs."
            ) from None
