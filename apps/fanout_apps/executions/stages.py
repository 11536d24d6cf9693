"""The driver of explicit stages, and the rounds in which it reduces a stage's outputs to one."""

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from fanout_apps.executions.drivers import Driver, Outcome, Stage, driver
from fanout_apps.executions.start import STAGES_DRIVER
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Run
from fanout_apps.fanouts.queries.aggregate import read_aggregate
from fanout_apps.tenants.models import Organization
from fanout_platform.contracts.executions import GROUP_SIZE
from fanout_platform.contracts.fanouts import AggregateRequest
from fanout_platform.data.payloads import MAX_INPUT_BYTES, MAX_REQUEST_BYTES, MB

# A driver holds one dispatch in memory, parsed, so it sends far less than a request may have.
DISPATCH_BYTES = MAX_REQUEST_BYTES // 4


class Group(NamedTuple):
    """Runs whose outputs make one input, of `size` bytes."""

    keys: list[int]
    size: int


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


def reduce(run: Driver, name: str, source: list[Stage], reducer: str, size: int) -> list[Stage]:
    """Reduce in rounds until one output is left, and give the last round's fan-outs."""
    for number in itertools.count(1):
        outputs = _outputs(source)
        if number > 1 and len(outputs) == 1:
            break
        groups = grouped(outputs, size)
        if number > 1 and len(groups) == len(outputs):
            raise _too_large(f"No two neighbouring outputs of {reducer} fit in one input")
        source = _run_round(run, f"{name}.{number}", groups, reducer)
    return source


def grouped(outputs: list[tuple[int, int]], most: int) -> list[Group]:
    """Group neighbouring (key, bytes) pairs, up to `most` and to the size of one input."""
    groups: list[Group] = []
    keys: list[int] = []
    size = 1
    for key, output_bytes in outputs:
        if keys and (len(keys) == most or size + output_bytes + 1 > MAX_INPUT_BYTES):
            groups.append(Group(keys, size))
            keys, size = [], 1
        keys.append(key)
        size += output_bytes + 1
    return [*groups, Group(keys, size)]


def _outputs(stages: list[Stage]) -> list[tuple[int, Any]]:
    done = Run.objects.filter(status="completed").order_by("id").values_list("id", "output_bytes")
    return [row for stage in stages for row in done.filter(id__range=stage.fanout.run_keys)]


def _run_round(run: Driver, name: str, groups: list[Group], reducer: str) -> list[Stage]:
    """A round that is too wide or too large for one dispatch takes several, in turn."""
    parts: list[Stage] = []
    while groups:
        tasks = partial(_tasks, run, groups, reducer)
        parts.append(run.stage(name, tasks, part=len(parts), may_fail=True, whole=True))
        groups = groups[parts[-1].fanout.total :]
    if not any(part.fanout.completed for part in parts):
        raise parts[0].failure()
    return parts


def _tasks(run: Driver, groups: list[Group], reducer: str) -> Iterator[dict[str, Any]]:
    limits = Organization.objects.get(tenants=run.execution.tenant_id)
    bytes_left = DISPATCH_BYTES
    for group in groups[: max(limits.max_tasks, 1)]:
        runs = Run.objects.filter(id__in=group.keys).order_by("id")
        if group.size > MAX_INPUT_BYTES:
            culprit = ids.run_id(*runs.values_list("id", "secret").get())
            raise _too_large(f"The output of {culprit} does not fit in an input of {reducer}")
        if (bytes_left := bytes_left - group.size) < 0:
            return
        outputs = runs.values_list("output", flat=True)
        yield {"capabilityName": reducer, "input": [json.loads(each or "") for each in outputs]}


def _too_large(cause: str) -> Outcome:
    return Outcome(
        "failed",
        reason=f"too_large: {cause}, which holds {MAX_INPUT_BYTES // MB} MB. "
        "Return less, or store it elsewhere and return a reference.",
    )
