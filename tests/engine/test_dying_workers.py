"""Processes and hosts that are killed, frozen or told to stop."""

import random
import signal

import pytest

from fanout_apps.fanouts.models import Fanout, Run, Worker
from tests.support.by_hand import tasks
from tests.support.processes import family, is_gone, kill
from tests.support.waiting import eventually

CONFUSED_CLOCK = """
import datetime, time
from django.utils import timezone
shift, real_time, real_now = {hours} * 3600, time.time, timezone.now
time.time = lambda: real_time() + shift
timezone.now = lambda: real_now() + datetime.timedelta(seconds=shift)
"""
SAME_NAME = "import os, socket; os.getpid = lambda: 1; socket.gethostname = lambda: 'box'"


def test_a_killed_process_is_replaced_and_its_runs_restart_before_their_lease_ends(
    host, client, journal, outcomes, setbacks
):
    supervisor = host(lease=600)
    kill(supervisor.children())
    started = client.dispatch(journal.tasks("gated", 3) + journal.tasks("gated.once"))
    journal.wait_for("start", 4)
    kill(supervisor.children())
    journal.wait_for("start", 7)
    journal.open_gate()
    *again, once = outcomes(started)
    assert {run.output["summary"] for run in again} == {"attempt 2"}
    assert (once.status, once.attempts) == ("failed", 1)
    assert once.error_reason.endswith("was killed by SIGKILL")
    assert setbacks(started) == ["crashed"] * 4
    assert not Run.all_tenants.filter(losses__gt=0).exists()


@pytest.mark.parametrize("victims", ["supervisor", "all"])
@pytest.mark.both_stores("all")
def test_a_dead_hosts_runs_and_places_come_back_and_no_process_stays(
    host, client, journal, outcomes, setbacks, victims
):
    doomed = family(host(lease=2))
    started = client.dispatch(journal.tasks("gated.alone", 2))
    journal.wait_for("start")
    host(lease=2)
    kill(doomed[:1] if victims == "supervisor" else doomed)
    eventually(lambda: all(map(is_gone, doomed)))
    journal.open_gate()
    assert sorted(run.attempts for run in outcomes(started)) == [1, 2]
    assert setbacks(started) == ["expired"]


def test_a_host_that_wakes_after_its_lease_is_refused_and_stops_its_work(
    host, client, journal, outcomes
):
    frozen = family(host(lease=2))
    reporting = client.dispatch(journal.tasks("gated"))
    client.dispatch(journal.tasks("polite"))
    [stale, _] = journal.wait_for("start", 2)
    for process in frozen:
        process.suspend()
    host(lease=2)
    journal.wait_for("start", 4)
    journal.open_gate()
    before = outcomes(reporting)
    for process in frozen:
        process.resume()
    eventually(lambda: journal.noted("end").count(stale) == 2)
    frozen[0].terminate()
    assert frozen[0].wait(60) == 0
    assert outcomes(reporting) == before
    assert before[0].output == {"summary": "attempt 2"}
    assert Run.all_tenants.filter(status="running", attempts=2).count() == 1


def test_hosts_with_one_name_and_wrong_clocks_do_not_mix_up_their_runs(
    host, client, journal, outcomes, setbacks, tmp_path
):
    (tmp_path / "same_name.py").write_text(SAME_NAME)

    def confused(hours):
        (folder := tmp_path / str(hours)).mkdir()
        (folder / "sitecustomize.py").write_text(CONFUSED_CLOCK.format(hours=hours))
        return host(tmp_path / "same_name.py", lease=3, concurrency=1, PYTHONPATH=folder)

    doomed = confused(hours=5)
    lost = client.dispatch(journal.tasks("gated"))
    journal.wait_for("start")
    confused(hours=-5)
    kept = client.dispatch(journal.tasks("gated"))
    journal.wait_for("start", 2)
    kill(family(doomed))
    eventually(lambda: setbacks(lost))
    journal.open_gate()
    assert [outcomes(each)[0].attempts for each in (lost, kept)] == [2, 1]
    assert list(Worker.objects.values_list("name", flat=True)) == ["box:1"] * 2


def test_a_drain_finishes_what_it_can_and_hands_back_the_rest_uncharged(host, client, journal):
    supervisor = host(drain=5)
    client.dispatch(journal.tasks("gated") + journal.tasks("polite"))
    once = client.dispatch(journal.tasks("gated.once", journal=f"{journal.path}-other"))
    eventually(lambda: Run.all_tenants.filter(status="running").count() == 3)
    journal.wait_for("start", 2)
    supervisor.terminate()
    assert not client.status(once.fanout_id, wait_seconds=1).finished
    client.dispatch(tasks(1))
    journal.open_gate()
    assert supervisor.wait(60) == 0
    assert list(Run.all_tenants.order_by("id").values_list("status", "attempts", "losses")) == [
        ("completed", 1, 0),
        ("pending", 1, 0),
        ("failed", 1, 0),
        ("pending", 0, 0),
    ]
    assert not Worker.live.exists()


@pytest.mark.both_stores
def test_a_second_signal_ends_the_drain(host, client, journal, setbacks):
    supervisor = host(drain=600)
    started = client.dispatch(journal.tasks("gated"))
    journal.wait_for("start")
    supervisor.send_signal(signal.SIGTERM)
    supervisor.send_signal(signal.SIGINT)  # two of one kind could arrive as one
    assert supervisor.wait(60) == 0
    assert setbacks(started) == ["drained"]


def test_a_parent_that_dies_after_a_dispatch_makes_no_second_fanout(host, client, outcomes):
    host()
    [run] = outcomes(client.map("bad.die_after_dispatch", [tasks(3)]))
    assert (run.output, Fanout.all_tenants.count(), Run.all_tenants.count()) == (3, 2, 4)


def test_a_recursive_job_gets_the_right_answer_while_workers_are_killed_at_random(
    host, client, outcomes, setbacks
):
    supervisor, chance = host(processes=2, concurrency=4), random.Random(7)
    started = client.map("test.split", [[5, 6]] * 6)
    for completed in sorted(chance.sample(range(150), 4)):
        done = Run.all_tenants.filter(status="completed")
        eventually(lambda: done.count() >= completed, every=0.005)  # noqa: B023
        kill([chance.choice(eventually(supervisor.children))])
    assert [run.output["summary"] for run in outcomes(started)] == ["30"] * 6
    assert (Fanout.all_tenants.count(), Run.all_tenants.count()) == (1 + 6 + 30, 6 + 30 + 180)
    assert setbacks(started), "no kill hit a run"
