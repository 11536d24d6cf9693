from fanout_apps.fanouts.models import Fanout, Run
from fanout_platform import Client
from tests.support.factories import TenantFactory
from tests.support.fixtures import CAPABILITIES
from tests.support.waiting import eventually


def test_a_three_level_job_finishes_on_one_slot(host, client, outcomes):
    host(concurrency=1)
    runs = outcomes(client.map("test.split", [[3, 4]] * 2))
    assert [run.output["summary"] for run in runs] == ["12"] * 2
    assert Fanout.all_tenants.count() == 1 + 2 + 6


def test_small_work_gets_the_next_slots_behind_100_000_runs(host, client, outcomes):
    host(concurrency=5)
    crowd = Client.local(TenantFactory(organization__roomy=True).name)
    huge = crowd.map("test.sleep", [0.3] * 100_000)
    eventually(lambda: crowd.status(huge.fanout_id).completed_children)
    for caller in (client, crowd):
        small = caller.wait(caller.map("test.sleep", [0] * 5).fanout_id, timeout=60)
        asked = caller.status(small.fanout_id).created_at
        last_start = max(run.started_at for run in caller.results(small.fanout_id))
        meanwhile = Run.all_tenants.filter(started_at__range=(asked, last_start), input="0.3")
        # Its own fan-outs take turns, and a claim may be under way when the news arrives.
        assert meanwhile.count() <= (10 if caller is client else 25)


def test_only_the_workers_that_have_a_capability_take_it(
    host, processes, client, journal, outcomes
):
    host().terminate()
    eventually(lambda: not any(each.workers for each in client.capabilities().capabilities))
    processes.worker(CAPABILITIES)
    started = client.dispatch(
        [*journal.tasks("gated", seconds=0), {"capabilityName": "test.echo", "input": 1}]
    )
    eventually(lambda: client.status(started.fanout_id).completed_children)
    [reason] = client.explain(started.fanout_id).reasons
    assert (reason.code, reason.detail) == ("no_worker", "No live worker has the capability gated.")
    host()
    assert [(run.status, run.attempts) for run in outcomes(started)] == [("completed", 1)] * 2
