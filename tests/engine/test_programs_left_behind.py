"""What becomes of the programs that capabilities start."""

import signal

import psutil
import pytest

from tests.support.processes import is_gone, kill
from tests.support.waiting import eventually


@pytest.fixture
def lineage(host, client, journal):
    """A supervisor, its worker process, and the programs that a run left there."""
    supervisor = host()
    client.dispatch(journal.tasks("bad.leave_programs"))
    programs = [psutil.Process(int(pid)) for pid in journal.wait_for("program", 3)]
    [worker] = supervisor.children()
    yield supervisor, worker, programs
    kill(programs)


@pytest.mark.parametrize("end", ["worker", "supervisor", "both", "drain"])
def test_none_outlives_its_worker_process(lineage, end):
    supervisor, worker, programs = lineage
    if end == "drain":
        supervisor.terminate()
    else:
        kill({"worker": [worker], "supervisor": [supervisor], "both": [supervisor, worker]}[end])
    eventually(lambda: all(map(is_gone, [worker, *programs])), timeout=10)


def test_ctrl_z_stops_them_all_until_the_supervisor_goes_on(lineage):
    supervisor, worker, programs = lineage

    def stopped():
        return {each.status() == psutil.STATUS_STOPPED for each in [supervisor, worker, *programs]}

    supervisor.send_signal(signal.SIGTSTP)
    eventually(lambda: stopped() == {True}, timeout=10)
    supervisor.resume()
    eventually(lambda: stopped() == {False}, timeout=10)
