"""Limits that hold across worker processes, and the ways in which a run tries again."""

from datetime import timedelta

import pytest

from fanout_apps.fanouts.models import Throttle
from fanout_apps.tenants.accounts import Limits, set_limits
from fanout_platform import Client
from tests.support.factories import TenantFactory
from tests.support.waiting import eventually


def codes(client, started):
    return [reason.code for reason in client.explain(started.fanout_id).reasons]


@pytest.mark.both_stores
def test_max_parallel_is_exact_across_workers(client, outcomes, journal):
    started = client.dispatch(journal.tasks("gated", 60, linger=0.05), max_parallel=11)
    journal.wait_for("start", 11)
    journal.open_gate()
    assert {run.status for run in outcomes(started)} == {"completed"}
    assert (journal.peak(), len(set(journal.noted("start")))) == (11, 2)


def test_concurrency_is_shared_by_a_limit_key_across_workers_and_tenants(client, outcomes, journal):
    stranger = Client.local(TenantFactory().name)
    theirs = stranger.dispatch(journal.tasks("gated.three", 25, seconds=0.05))
    ours = client.dispatch(journal.tasks("gated.three_too", 25, seconds=0.05))
    assert len(outcomes(ours)) == stranger.wait(theirs.fanout_id).completed_children == 25
    assert journal.peak() == 3


def test_a_tenants_concurrency_holds_across_fanouts_and_spares_others(
    client, outcomes, journal, tenant
):
    set_limits(tenant.organization.name, Limits(concurrency=2))
    started = [client.dispatch(journal.tasks("gated", 30, linger=0.03)) for _ in range(2)]
    journal.wait_for("start", 2)
    assert Client.local(TenantFactory().name).map("test.echo", [1], wait_seconds=60).finished
    journal.open_gate()
    assert {run.status for each in started for run in outcomes(each)} == {"completed"}
    assert journal.peak() == 2


@pytest.mark.both_stores
def test_no_period_has_more_starts_than_the_rate(client, outcomes, journal):
    runs = outcomes(client.dispatch(journal.tasks("gated.rated", 10, seconds=0)))
    starts = sorted(run.started_at for run in runs)
    gaps = [later - earlier for earlier, later in zip(starts, starts[4:], strict=False)]
    assert min(gaps) >= timedelta(seconds=1)


def test_retries_back_off_and_then_run_out(client, outcomes):
    started = client.map("flaky", [1, 2])
    healed, spent = outcomes(started)
    assert (healed.output, healed.attempts) == ("through", 2)
    assert (spent.error_reason, spent.attempts) == ("ConnectionError: try 2", 2)
    first = next(e for e in client.events(started.fanout_id).events if e.run_id == healed.run_id)
    assert healed.started_at - first.at >= timedelta(seconds=0.5)
    assert (first.cause, "in flaky" in first.traceback) == ("ConnectionError: try 1", True)


def test_a_deferral_spends_no_try_until_there_have_been_a_hundred(client, outcomes):
    jobs = [{"times": 100, "after": 0}, {"times": 101, "after": 0}, {"times": 1, "after": 0.2}]
    patient, endless, delayed = outcomes(client.map("deferring", jobs))
    assert (patient.output, delayed.output) == ("through", "through")
    assert endless.error_reason == "gave up after 100 deferrals"


@pytest.mark.both_stores
def test_a_deadline_ends_a_deferred_run(client):
    job = {"times": 1, "after": 600}
    assert (
        client.map("deferring", [job], timeout_seconds=0.5, wait_seconds=60).status == "timed_out"
    )


def test_a_hold_keeps_back_every_run_under_the_limit_key(client, outcomes):
    refused = client.map("deferring", [{"times": 1, "after": 2, "hold": True}])
    held_until = eventually(lambda: Throttle.objects.get(key="provider").hold_until)
    [other] = outcomes(client.map("deferring.too", [None]))
    assert other.started_at >= held_until
    assert outcomes(refused)[0].output == "through"


@pytest.mark.both_stores
def test_a_budget_stops_new_starts_and_retry_raises_it(client, outcomes, journal):
    tasks = journal.tasks("gated", 6, seconds=0, cost=0.5)
    started = client.dispatch(tasks, max_parallel=1, max_cost_usd=1)
    runs = outcomes(started)
    assert [run.cost_usd for run in runs] == [0.5, 0.5, 0, 0, 0, 0]
    assert all(run.error_reason.startswith("budget_exceeded") for run in runs[2:])
    client.retry(started.fanout_id, max_cost_usd=10)
    done = client.wait(started.fanout_id)
    assert (done.status, done.cost_usd, journal.peak()) == ("completed", 3, 1)


def test_a_pause_lets_running_work_end_and_starts_no_more(client, outcomes, journal):
    started = client.dispatch(journal.tasks("gated", 5), max_parallel=2)
    journal.wait_for("start", 2)
    client.pause(started.fanout_id)
    journal.open_gate()
    eventually(lambda: codes(client, started) == ["paused"])
    assert client.status(started.fanout_id, wait_seconds=1).completed_children == 2
    client.resume(started.fanout_id)
    assert {run.status for run in outcomes(started)} == {"completed"}
