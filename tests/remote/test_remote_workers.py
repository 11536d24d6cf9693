"""What only a remote worker meets. tests/support/stores.py runs the engine's own tests on one."""

import os
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from fanout_apps.fanouts.models import Event, Fanout, Run, Worker
from fanout_platform import admin
from tests.chaos.relay import Relay
from tests.engine.conftest import journal, outcomes, setbacks  # noqa: F401 (fixtures)
from tests.support.by_hand import tasks
from tests.support.fixtures import CAPABILITIES, emptied_afterwards
from tests.support.processes import FANOUT, Processes, family, free_port, is_gone, kill
from tests.support.stores import TENANT, new_tenant
from tests.support.waiting import eventually

HERE, LEASE = Path(__file__).parent, 4
SOURCES = [CAPABILITIES, HERE / "own.py", HERE.parent / "engine/behaving.py"]


@pytest.fixture(scope="module")
def database(django_db_setup, django_db_blocker):
    yield from emptied_afterwards(django_db_blocker)


@pytest.fixture(scope="module")
def processes(database, tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("remote"), dict(os.environ))
    yield started
    started.close()


@pytest.fixture(scope="module")
def relay(processes):
    """In front of a web process under WSGI, where nothing but remote workers starts the sweeps."""
    serve = (
        "import sys; sys.stdout = sys.stderr;"
        "from fanout_platform.bootstrap import set_up_django; set_up_django();"
        "from django.core.servers.basehttp import run; from django.core.wsgi import *;"
        "run('127.0.0.1', int(sys.argv[1]), get_wsgi_application(), threading=True, on_bind=print)"
    )
    port = free_port()
    web = processes.start(sys.executable, "-c", serve, port, FANOUT_LEASE_SECONDS=LEASE)
    eventually(lambda: str(port) in web.log.read_text(), timeout=60)
    relay = Relay(own := free_port(), [port])
    relay.url = f"http://127.0.0.1:{own}"
    return relay


@pytest.fixture(scope="module")
def start(processes, relay):
    def with_key(key, *options):
        command = [FANOUT, "worker", "--url", relay.url, *options]
        return processes.start(*command, FANOUT_API_KEY=key, FANOUT_HOME=processes.folder / "home")

    return with_key


@pytest.fixture(scope="module")
def worker(start):
    """Its key has a low rate. The last test revokes it."""
    key = admin.create_key(admin.create_tenant(TENANT).name, "worker", rate=10)
    worker = start(key.key, "--processes=1", *(f"--capabilities={each}" for each in SOURCES))
    eventually(lambda: "is ready" in worker.log.read_text(), timeout=60)
    worker.key = key
    return worker


@pytest.fixture
def tenant(worker):
    return new_tenant(store=True)


def test_it_keeps_nothing_on_its_host(worker, processes):
    assert not (processes.folder / "home").exists()


def test_it_has_more_slots_than_a_worker_with_the_database(worker):
    assert [each.slots for each in Worker.live.all()] == [200]


def test_its_declarations_reach_the_catalog_and_its_claims(client):
    [entry] = [each for each in client.capabilities().capabilities if each.name == "own.paced"]
    assert entry.output_schema["required"] == ["words"]
    started = client.map("own.paced", ["a b"] * 3)
    eventually(lambda: client.status(started).completed_children == 1)
    eventually(lambda: [each.code for each in client.explain(started).reasons] == ["rate_limited"])


def test_a_run_reads_its_budget_and_is_told_what_is_no_json(client, outcomes):  # noqa: F811
    assert outcomes(client.map("own.thrifty", [None], max_cost_usd=1))[0].output == 0.75
    assert "tasks[0].input.when" in outcomes(client.map("own.unfit", [None]))[0].error_reason


def test_lost_replies_repeat_nothing(client, relay, journal, outcomes, setbacks):  # noqa: F811
    spending = client.dispatch(journal.tasks("gated.once", cost=1))
    journal.wait_for("start")
    relay.drops_replies = True
    journal.open_gate()
    eventually(lambda: client.status(spending).cost_usd)
    relay.cut(0)
    [run] = outcomes(spending)
    assert (run.status, run.attempts, run.cost_usd) == ("completed", 1, 1)
    assert (len(journal.noted("start")), setbacks(spending)) == (1, [])


def test_a_stage_is_remote_while_its_execution_is_the_installations(client, processes):
    local = processes.worker()
    stages = [{"tasks": tasks(2)}, {"tasks": tasks(1, "own.later")}]
    done = client.executions.start(stages, wait_seconds=60)
    kill(family(local))
    assert [run.output for run in client.results(done.stages[1].fanout_id)] == [["0", "1"]]


def test_a_replay_gets_all_its_large_steps(client, outcomes):  # noqa: F811
    assert outcomes(client.map("own.hoarder", [None]))[0].output == list("01234")


def test_it_works_on_a_job(client):
    assert sorted(each.output for each in client.imap("test.echo", range(30))) == list(range(30))


def test_the_web_process_fires_schedules(client):
    task = {"capabilityName": "test.echo", "input": 1}
    client.schedules.create("tick", cron="* * * * * *", dispatch={"tasks": [task]})
    eventually(Fanout.all_tenants.filter(name="tick", status="completed").exists)


def test_it_does_not_start_with_a_key_of_another_role(start, tenant):
    refused = start(admin.create_key(TENANT, "dispatcher").key, f"--capabilities={CAPABILITIES}")
    assert refused.wait(60) != 0
    assert "--role worker" in refused.log.read_text()


def test_a_revoked_key_ends_it_and_frees_its_runs_within_a_lease(worker, client, journal):  # noqa: F811
    client.dispatch(journal.tasks("gated"))
    journal.wait_for("start")
    doomed, revoked_at = family(worker), admin.delete_key(worker.key.key_id).revoked_at
    assert worker.wait(60) != 0
    assert "revoked" in worker.log.read_text()
    eventually(lambda: all(map(is_gone, doomed)))
    eventually(Run.all_tenants.filter(status="pending", losses=1).exists)
    expired_at = Event.all_tenants.get(kind="agent.lease.expired").data["leaseExpiredAt"]
    assert datetime.fromisoformat(expired_at) <= revoked_at + timedelta(seconds=LEASE)
