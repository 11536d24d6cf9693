"""What a run that starts again from the top gets, on a worker and in a harness alike."""

import pytest

from fanout_platform.testing import Harness
from tests.replays import jobs


@pytest.fixture(params=["worker", "harness"])
def run(request, store):
    """Gives the record of one run."""
    if request.param == "harness":
        return Harness().run
    request.getfixturevalue("worker")
    client = request.getfixturevalue("client")

    def on_a_worker(name, value=None):
        done = client.wait(client.map(name, [value]).fanout_id, timeout=60)
        return client.result(done.children[0].run_id)

    return on_a_worker


SLOW = jobs.tasks("job.slow", [7])


def echoes(*inputs):
    return jobs.tasks("job.shown", inputs) + SLOW


@pytest.mark.parametrize(
    ("before", "after", "difference"),
    [
        (echoes("a", "b"), echoes("b", "a"), 'tasks[0].input was "a", and is now "b"'),
        (echoes(1), echoes(1, 2), "there were 2, and now there are 3"),
        (echoes({"x": [1, 2]}), echoes({"x": [1, True]}), "tasks[0].input.x[1] was 2"),
        (echoes(1), echoes(True), "tasks[0].input was 1, and is now true"),
        (echoes(7), SLOW * 2, 'tasks[0].capabilityName was "job.shown"'),
        (SLOW, [SLOW[0] | {"label": "new"}], "tasks[0].label was null"),
    ],
)
def test_a_known_key_with_other_tasks_is_a_mismatch(run, before, after, difference):
    error = run("job.varying", [before, after]).error_reason
    assert error.startswith("replay_mismatch: The key 'default'")
    assert difference in error
    assert "ctx.step" in error


@pytest.mark.parametrize("refused", [SLOW * 1001, jobs.tasks("job.slow", ["seven"])])
def test_a_dispatch_that_was_refused_is_refused_again_and_is_no_mismatch(run, refused):
    record = run("job.falls_back", refused)
    assert record.output == [5], record.error_reason


def test_the_order_of_an_objects_keys_is_no_mismatch(run):
    record = run("job.varying", [echoes({"a": 1, "b": 2}), echoes({"b": 2, "a": 1})])
    assert record.output == ['{"a":1,"b":2}', "7"]


@pytest.mark.parametrize("name", ["job.new_keys", "job.new_keys_async"])
def test_a_new_key_on_each_replay_fails_by_the_third_attempt(run, name):
    record = run(name)
    assert (record.status, record.attempts) == ("failed", 3)
    assert record.error_reason.startswith("replay_mismatch: Each attempt dispatches under a new")


@pytest.mark.parametrize("run", ["worker"], indirect=True)
def test_joins_in_a_changing_order_are_no_loop(run, tmp_path):
    record = run("job.joins_in_any_order", str(tmp_path))
    assert record.output == "all joined", record.error_reason


def test_joins_inside_steps_are_no_loop(run):
    assert run("job.rounds_in_steps", 4).output == [0, 1, 2, 3]


@pytest.mark.parametrize("how", ["returns", "raises", "stores", "dispatches"])
def test_nothing_is_kept_from_an_attempt_that_swallowed_its_parking(run, how):
    assert run("job.swallows", how).output == 3


def test_a_step_that_swallows_parking_is_not_stored(run):
    assert run("job.swallows_in_def").output == 3


@pytest.mark.parametrize("by", ["gather", "group"])
def test_one_branchs_join_costs_no_other_its_step(run, journal, by):
    record = run("job.branches", {"journal": str(journal.path), "by": by})
    assert record.output == [0, 1, 2, 3, 4]
    assert sorted(journal.noted("thought")) == ["0", "1", "2", "3", "4"]


@pytest.mark.parametrize("in_a_group", [False, True])
def test_fail_ends_a_run_whatever_its_retries(run, in_a_group):
    record = run("job.gives_up", in_a_group)
    assert (record.status, record.attempts) == ("failed", 1)
    assert record.error_reason == "the customer does not exist"


def test_a_harness_counts_failures_further_down(journal):
    assert Harness().map("job.outer", [{"journal": str(journal.path)}]).failed_below == 2
