"""Priority, delays, stopAfter and update, on a real worker with two slots."""

from pathlib import Path

import pytest

from fanout_apps.fanouts.models import Run
from fanout_platform import admin
from tests.support.by_hand import tasks
from tests.support.fixtures import CAPABILITIES
from tests.support.waiting import eventually

SLOTS, FOR_EVER = 2, 600


@pytest.fixture(scope="module")
def sources():
    return [CAPABILITIES, Path(__file__).parents[1] / "scheduled.py"]


@pytest.fixture(scope="module")
def fleet_options():
    return {"processes": 1, "concurrency": SLOTS}


@pytest.fixture(autouse=True)
def runs(client, tenant):
    """The tenant's runs. Whatever is left of them is cancelled, to free the worker."""
    admin.limits(tenant.organization.name, width=1000, descendants=2000)
    yield Run.all_tenants.filter(tenant=tenant)
    for each in client.list():
        client.cancel(each.fanout_id)


def runners(*seconds):
    return [{"capabilityName": "runner", "input": each} for each in seconds]


def nested(inner, **job):
    return [{"capabilityName": "nest", "input": {"tasks": inner, **job}}]


@pytest.mark.parametrize(
    ("backlog", "urgent", "limits"),
    [
        ([tasks(200, "brief")] * 5, "brief", {}),
        ([nested(tasks(200, "brief")) * 5], "brief.other", {}),
        ([tasks(1000, "brief")], "brief.other", {"concurrency": 1}),
        ([tasks(1000, "brief.beside")], "brief.alone", {}),
        ([tasks(1000, "brief.rated")], "brief.rated", {}),
    ],
    ids=["many", "nested", "tenant's limit", "shared limit", "rate"],
)
@pytest.mark.both_stores("many", "limit")
def test_a_higher_priority_gets_every_free_slot(client, tenant, runs, backlog, urgent, limits):
    admin.limits(tenant.organization.name, **limits)
    for each in backlog:
        client.dispatch(each)
    eventually(runs.filter(status="completed").exists)
    done = client.wait(client.dispatch(tasks(6, urgent), priority=1), timeout=60)
    starts = [run.started_at for run in client.results(done.fanout_id)]
    assert not runs.filter(fanout__priority=0, started_at__range=(min(starts), max(starts)))


@pytest.mark.parametrize("how", ["dispatched", "raised", "others lowered"])
@pytest.mark.both_stores("dispatched")
def test_a_tree_keeps_its_slot_from_one_run_to_the_next(client, runs, how):
    """Any slot that went to the backlog would never come back."""
    backlog = client.dispatch(runners(*[FOR_EVER] * 10))
    eventually(lambda: runs.filter(status="running").count() == SLOTS)
    chain = nested(nested(tasks(4), options={"maxParallel": 1})) * 2
    urgent = client.dispatch(chain, max_parallel=1, priority=5 * (how == "dispatched"))
    if how == "raised":
        client.update(urgent, priority=5)
    elif how == "others lowered":
        client.update(backlog, priority=-5)
    client.cancel(backlog, run_ids=[runs.filter(status="running")[0].public_id])
    assert client.wait(urgent, timeout=60).status == "completed"


@pytest.mark.parametrize(
    ("first", "count", "status"), [(0, "successes", "completed"), (-1, "failures", "failed")]
)
def test_a_parent_gets_the_ending_that_stop_after_names(client, first, count, status):
    inner = runners(0 if first else -1, first, FOR_EVER)
    options = {"stopAfter": {count: 1}, "maxParallel": 1}
    both = nested(inner, options=options) + nested(inner, options=options, delegate=True)
    joined, delegated = client.results(client.wait(client.dispatch(both), timeout=60).fanout_id)
    assert (joined.output, delegated.status) == (status, status)


def test_a_run_cannot_give_its_children_a_priority(client):
    done = client.wait(client.dispatch(nested([], options={"priority": 1})), timeout=60)
    assert "set it on the root" in done.children[0].error_reason


def test_an_execution_applies_stop_after_to_its_stages_but_reduces_them_whole(client):
    stages = [{"tasks": runners(0.01, 0.02, 0.03, FOR_EVER)}, {"reduce": "total", "groupSize": 2}]
    options = {"stop_after": {"successes": 3, "failures": 1}, "max_parallel": 1, "wait_seconds": 60}
    done = client.executions.start(stages, **options)
    assert (done.status, done.output) == ("completed", pytest.approx(0.06))
    assert {stage.status for stage in done.stages} == {"completed"}
    stages[0] = {"tasks": runners(0, -1, FOR_EVER)}
    done = client.executions.start(stages, **options)
    assert (done.status, [stage.status for stage in done.stages]) == ("failed", ["failed"])
    assert done.error_reason.startswith("stop_after: stage 1")


def test_a_delayed_execution_is_updated_by_its_own_id(client):
    stages = [{"tasks": runners(0, 0, 0)}, {"tasks": runners(*[FOR_EVER] * 3)}]
    key = client.executions.start(stages, delay_seconds=FOR_EVER, priority=2).execution_id
    assert [reason.code for reason in client.explain(key).reasons] == ["delayed"]
    start = client.update(key, delay_seconds=0.3, max_parallel=1).start_at
    eventually(lambda: len(client.executions.get(key).stages) == 2)
    first, last = (stage.fanout_id for stage in client.executions.get(key).stages)
    status = client.status(first)
    assert (status.created_at >= start, status.max_parallel, status.priority) == (True, 1, 2)
    client.update(key, max_parallel=2)
    assert (client.status(last).max_parallel, client.executions.get(key).max_parallel) == (2, 2)
    client.executions.cancel(key)
