"""Retrying at any depth, and saying why a finished tree did not succeed."""

import pytest

from fanout_apps.tenants.accounts import Limits, set_limits
from tests.replays.jobs import tasks
from tests.support.refusals import refused

pytestmark = pytest.mark.usefixtures("worker")

WHOLE, PARTIAL = "4 of [1, 2, 3, 4] = 10", "2 of [1, 2] = 3"


@pytest.fixture
def ended(client, journal):
    """Runs a job while its service is down, and then mends the service."""

    def run(name, options=None, **fields):
        started = client.dispatch(journal.tasks(name, **fields), **options or {})
        done = client.wait(started.fanout_id, timeout=60)
        for node in client.tree(done.fanout_id):
            client.wait(node.fanout_id, timeout=60)
        journal.open_gate()
        return done

    return run


def summary(client, done):
    return client.wait(done.fanout_id, timeout=60).children[0].summary


def failing_map(client, public_id):
    return [node for node in client.tree(public_id) if node.total_children == 4][-1].fanout_id


def test_retry_forgets_what_came_after_the_join_and_keeps_the_rest(client, ended, journal):
    done = ended("job.map_reduce", strict=True)
    assert client.retry(done.fanout_id).retried == 3
    assert summary(client, done) == WHOLE
    assert len(journal.noted("before")) == 1
    assert sorted(journal.noted("shard")) == ["1", "2", "3", "3", "4", "4"]
    tree = client.tree(done.fanout_id)
    assert [node.replaced for node in tree] == [False, False, True, False]
    with refused("replaced", "fanout tree"):
        client.retry(tree[2].fanout_id)


def test_a_replaced_fanout_gives_back_its_room_under_the_cap(client, tenant, ended):
    set_limits(tenant.organization.name, Limits(width=4, descendants=6))
    set_limits(tenant.organization.name, Limits(descendants=6))
    done = ended("job.map_reduce", strict=True)
    client.retry(done.fanout_id)
    assert summary(client, done) == WHOLE


def test_a_fallback_from_the_cap_on_descendants_is_no_mismatch(client, tenant):
    set_limits(tenant.organization.name, Limits(width=4, descendants=4))
    started = client.map("job.falls_back", [tasks("job.slow", [1] * 4)])
    assert summary(client, started) == "[5]"


def test_a_tolerated_failure_shows_and_only_a_deep_retry_redoes_it(client, ended):
    done = ended("job.outer")
    assert (done.status, done.failed_below) == ("completed", 2)
    assert done.children[0].summary == f"[{PARTIAL}]"
    [reason] = client.explain(done.fanout_id).reasons
    assert (reason.code, reason.runs) == ("failed", 2)
    assert reason.detail == "job.shard failed: RuntimeError: shard 3 is down"
    assert reason.remedy.endswith(f"fanout retry {done.fanout_id} --deep")
    assert client.retry(done.fanout_id).retried == 0
    assert client.retry(done.fanout_id, deep=True).retried == 4
    assert summary(client, done) == f"[{WHOLE}]"
    assert "failedBelow" not in client.aggregate(done.fanout_id).wire()
    assert client.explain(done.fanout_id).reasons == []


def test_retrying_a_nested_fanout_reruns_the_runs_above_it(client, ended):
    done = ended("job.outer")
    nested = failing_map(client, done.fanout_id)
    third = client.aggregate(nested).children[2].run_id
    retried = client.retry(nested, run_ids=[third], idempotency_key="once")
    assert (retried.fanout_id, retried.retried) == (nested, 3)
    assert summary(client, done) == "[3 of [1, 2, 3] = 6]"
    assert client.retry(nested, run_ids=[third], idempotency_key="once").retried == 3
    assert client.aggregate(done.fanout_id).failed_below == 1


def test_a_run_that_delegated_takes_the_new_outcome_without_running_again(client, ended, journal):
    done = ended("job.outer", delegates=True)
    client.retry(failing_map(client, done.fanout_id))
    assert summary(client, done).endswith(WHOLE)
    assert len(journal.noted("outer")) == 1


def test_a_run_that_never_used_the_outcome_does_not_run_again(client, ended, journal):
    done = ended("job.leaves_them")
    nested = failing_map(client, done.fanout_id)
    assert client.retry(nested).retried == 2
    assert client.status(done.fanout_id).status == "completed"
    assert client.wait(nested, timeout=60).status == "completed"
    assert len(journal.noted("parent")) == 1


def test_a_retry_inside_an_execution_redoes_the_later_stages(client, journal):
    stages = [{"tasks": journal.tasks("job.map_reduce")}, {"reduce": "job.shown"}]
    done = client.executions.start(stages=stages, wait_seconds=60)
    assert (done.status, done.output, done.failed_below) == ("completed", [PARTIAL], 2)
    assert client.executions.retry(done.execution_id).retried == 0
    assert client.executions.retry(done.execution_id, deep=True).retried == 4
    assert client.executions.wait(done.execution_id, timeout=60).failed_below == 2
    journal.open_gate()
    assert client.retry(failing_map(client, done.execution_id)).retried == 4
    again = client.executions.wait(done.execution_id, timeout=60)
    assert (again.status, again.output, again.failed_below) == ("completed", [WHOLE], 0)


def test_a_finished_execution_says_why_it_is_partial(client, tenant):
    set_limits(tenant.organization.name, Limits(descendants=8))
    failing = [{"capabilityName": "test.fail", "input": "order 17 is lost"}]
    stage = {"tasks": tasks("job.wide", [1, 9, 10, 11]) + failing}
    done = client.executions.start(stages=[stage], wait_seconds=60)
    assert done.status == "partial"
    assert done.error_reason.startswith("4 runs did not succeed. Of them, 3 had this cause.")
    assert "descendants_exceeded" in done.error_reason
    capped, failed = client.explain(done.execution_id).reasons
    assert (capped.code, capped.runs, len(capped.run_ids)) == ("descendants_exceeded", 3, 3)
    assert f"fanout limits {tenant.organization.name} --descendants" in capped.remedy
    assert capped.remedy.endswith(f"fanout executions retry {done.execution_id}")
    assert (failed.code, failed.runs) == ("failed", 1)
    assert failed.remedy.endswith(f"retry {done.execution_id} --cause {failed.cause}")
    assert client.executions.retry(done.execution_id, cause=failed.cause).retried == 2  # its driver


def test_many_causes_are_all_counted(client):
    inputs = [f"{letter} is lost" for letter in "abcdefghijklmnopqrstuvwxyz"]
    done = client.map("job.gives_up_with", inputs + [f"id {n} is bad" for n in range(5)])
    client.wait(done.fanout_id, timeout=60)
    reasons = client.explain(done.fanout_id).reasons
    assert [each.runs for each in reasons] == [5, *[1] * 19, 7]


def test_retrying_one_stage_leaves_the_stages_before_it_alone(client, journal):
    first, second = (
        [journal.tasks("job.shard", n=n)[0] for n in numbers] for numbers in ([1, 3], [2, 4])
    )
    done = client.executions.start(stages=[{"tasks": first}, {"tasks": second}], wait_seconds=60)
    journal.open_gate()
    assert client.retry(done.stages[1].fanout_id).retried == 2
    again = client.executions.wait(done.execution_id, timeout=60)
    assert [stage.status for stage in again.stages] == ["partial", "completed"]
    assert sorted(journal.noted("shard")) == ["1", "2", "3", "4", "4"]


def test_an_execution_whose_stage_was_refused_says_so(client, tenant, journal):
    stages = [tasks("job.until_opened", [str(journal.path)]), tasks("job.add", [[1]] * 3)]
    started = client.executions.start(stages=[{"tasks": each} for each in stages])
    set_limits(tenant.organization.name, Limits(width=2))
    journal.open_gate()
    assert client.executions.wait(started.execution_id, timeout=60).status == "failed"
    [reason] = client.explain(started.execution_id).reasons
    assert (reason.code, reason.runs) == ("width_exceeded", 1)
    assert reason.remedy.endswith(f"fanout executions retry {started.execution_id}")


@pytest.mark.parametrize("limit", ["timeout_seconds", "max_cost_usd"])
def test_the_remedy_names_the_fanout_whose_limit_was_reached(client, journal, limit):
    slow = tasks("job.until_opened", [str(journal.path)])
    task = {
        "tasks": slow if limit == "timeout_seconds" else tasks("job.spends", [1, 1]),
        "options": {limit: 0.3, "max_parallel": 1},
    }
    root = client.map("job.limits_its_own", [task], **{limit: 100}).fanout_id
    client.wait(root, timeout=60)
    nested = client.tree(root)[1].fanout_id
    [reason] = client.explain(root).reasons
    assert reason.remedy.endswith(f"fanout retry {nested} --{limit.replace('_', '-')} N")
    journal.open_gate()
    client.retry(nested, **{limit: 50})
    assert client.wait(root, timeout=60).children[0].summary == "completed"
