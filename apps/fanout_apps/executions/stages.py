"""The driver of explicit stages."""

from collections.abc import Sequence
from typing import Any

from fanout_apps.executions.driving import Driver, Outcome, Stage, driver
from fanout_apps.executions.reducing import reduce
from fanout_apps.executions.starting import STAGES_DRIVER
from fanout_apps.fanouts.aggregates import read_aggregate
from fanout_platform.contracts.executions import GROUP_SIZE
from fanout_platform.contracts.fanouts import AggregateRequest


@driver(STAGES_DRIVER)
def drive_stages(run: Driver) -> Outcome:
    """Run an execution's stages, one after another."""
    return run_stages(run, run.body["stages"])


def run_stages(run: Driver, stages: Sequence[dict[str, Any]]) -> Outcome:
    """Run stages that are written as `start` takes them, such as those of a plan, and finish."""
    last: list[Stage] = []
    for number, stage in enumerate(stages, 1):
        if stage.get("reduce") is None:
            last = [run.stage(str(number), stage["tasks"])]
        else:
            size = stage.get("groupSize", GROUP_SIZE)
            last = reduce(run, str(number), last, stage["reduce"], size)
    if stages[-1].get("reduce") is not None or last[0].fanout.total == 1:
        return run.finish(next(each for each in last if each.fanout.completed).output())
    return run.finish(read_aggregate(AggregateRequest(fanout_id=last[0].fanout.public_id)).wire())
