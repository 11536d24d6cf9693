"""Code that is slow, stuck or fatal, beside code that is not."""

import psutil
import pytest

from fanout_apps.fanouts.models import Run
from tests.support.processes import is_gone, kill
from tests.support.waiting import eventually


def test_a_run_that_blocks_the_loop_or_holds_the_gil_for_three_leases_runs_once(
    host, client, journal, outcomes
):
    host(lease=2, processes=2, concurrency=1)
    jobs = [journal.tasks("bad.block", seconds=6, gil=gil)[0] for gil in (False, True)]
    runs = outcomes(client.dispatch(jobs))
    assert [(run.status, run.attempts) for run in runs] == [("completed", 1)] * 2
    assert len(journal.noted("start")) == 2


@pytest.mark.parametrize(
    ("capability", "fields", "cause"),
    [
        ("bad.crash", {"how": "segfault"}, "was killed by SIGSEGV"),
        ("bad.crash", {"how": "exit"}, "exited with code 7"),
        ("bad.hang", {}, "timed out after 0.5 s"),
        ("bad.hang_the_loop", {}, "timed out after 0.5 s"),
    ],
    ids=["segfault", "exit", "hung thread", "hung loop"],
)
@pytest.mark.both_stores("exit")
def test_a_bad_run_fails_at_its_cap_and_99_good_ones_complete(
    host, client, journal, outcomes, capability, fields, cause
):
    host(drain=0.5)
    good = journal.tasks("gated", 99, seconds=0.15)
    bad, *others = outcomes(client.dispatch(journal.tasks(capability, **fields) + good))
    assert {run.status for run in others} == {"completed"}
    assert bad.error_reason.startswith("lease expired after 2 attempts")
    assert cause in bad.error_reason
    assert Run.all_tenants.filter(losses__gt=0).count() == 1


def test_a_process_whose_code_will_not_stop_finishes_its_other_runs_and_is_replaced(
    host, client, journal, outcomes
):
    supervisor = host(drain=60)
    [stuck] = supervisor.children()
    neighbour = client.dispatch(journal.tasks("gated"))
    stubborn = client.dispatch(journal.tasks("bad.swallow", stubborn=True))
    eventually(lambda: supervisor.log.read_text().count("is ready") == 2)
    assert client.map("test.echo", [1], wait_seconds=60).status == "completed"
    assert journal.noted("hung") == [str(stuck.pid)], "its next attempt waits for this one's end"
    journal.open_gate()
    assert outcomes(stubborn)[0].attempts == 2
    assert outcomes(neighbour)[0].output == {"summary": "attempt 1"}
    eventually(lambda: stuck not in supervisor.children())
    assert client.map("test.echo", [1], wait_seconds=60).status == "completed"


def test_a_cancelled_run_that_blocks_its_loop_costs_its_process(host, client, journal):
    supervisor = host()
    [blocked] = supervisor.children()
    started = client.dispatch(journal.tasks("bad.block", seconds=600, gil=True))
    journal.wait_for("start")
    client.cancel(started.fanout_id)
    eventually(lambda: blocked not in supervisor.children())
    assert client.map("test.echo", [1], wait_seconds=60).status == "completed"


def test_a_cancelled_run_that_blocks_its_loop_does_not_hold_its_neighbours_for_ever(
    host, client, journal, outcomes
):
    host()
    neighbour = client.dispatch(journal.tasks("gated"))
    journal.wait_for("start")
    started = client.dispatch(journal.tasks("bad.block", seconds=600, gil=False))
    journal.wait_for("start", 2)
    client.cancel(started.fanout_id)
    journal.open_gate()
    assert client.wait(neighbour.fanout_id, timeout=30).status == "completed"


@pytest.mark.parametrize("capability", ["bad.hang_in_a_program", "bad.hang_the_loop_in_a_program"])
def test_a_replaced_process_takes_the_programs_that_it_started_along(
    host, client, journal, capability
):
    host()
    client.dispatch(journal.tasks(capability))
    program = psutil.Process(int(*journal.wait_for("program")))
    try:
        eventually(lambda: is_gone(program), timeout=20)
    finally:
        kill([program])
