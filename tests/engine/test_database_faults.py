"""A database that crashes, goes out of reach, or commits without saying so."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanout_apps.fanouts.models import Fanout, Run
from tests.engine.proxy import Proxy

LEASE = 2


@pytest.fixture
def proxy(database):
    yield (relay := Proxy())
    relay.close()


@pytest.mark.parametrize("outage", ["crash", "cut off"])
def test_an_outage_of_three_leases_loses_nothing_and_reclaims_nothing(
    host, proxy, postgres, client, journal, outcomes, setbacks, outage
):
    route = {"FANOUT_DATABASE_URL": proxy.url if outage == "cut off" else postgres.url}
    supervisors = [host(lease=LEASE, concurrency=3, **route) for _ in range(2)]
    workers = [each.children() for each in supervisors]
    lasting = client.dispatch(journal.tasks("polite", 4))
    journal.wait_for("start", 4)
    started = client.dispatch(journal.tasks("gated", 10, cost=1))
    journal.wait_for("start", 6)
    with ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(client.wait, started.fanout_id, timeout=120)
        postgres.stop(immediate=True) if outage == "crash" else proxy.go_away()
        journal.open_gate()
        time.sleep(3 * LEASE)
        postgres.start()
        proxy.is_away = False
        done = waiter.result()
    assert (done.status, done.cost_usd) == ("completed", 10)
    assert not client.status(lasting.fanout_id, wait_seconds=2 * LEASE).finished
    assert setbacks(started) == setbacks(lasting) == []
    assert len(journal.noted("start")) == 14
    assert [each.children() for each in supervisors] == workers


def test_a_dispatch_whose_reply_is_lost_makes_one_fanout(processes, proxy, client, catalog):
    proxy.lose_reply("precious", sent_by="client")
    code = "import fanout_platform as f; f.Client.local('acme/prod').map('test.echo', ['precious'])"
    caller = processes.start(sys.executable, "-c", code, FANOUT_DATABASE_URL=proxy.url)
    assert (caller.wait(60), proxy.lost) == (0, ["precious"])
    assert Run.all_tenants.count() == 1


def test_a_worker_whose_replies_are_lost_does_everything_once(
    host, proxy, client, journal, outcomes, setbacks
):
    host(lease=600, FANOUT_DATABASE_URL=proxy.url)

    def losing(text, sent_by, job):
        proxy.lose_reply(text, sent_by=sent_by)
        runs = outcomes(started := client.dispatch(job))
        assert proxy.lost.pop() == text
        return runs[0], setbacks(started)

    claimed, lost = losing("unheard", "server", journal.tasks("gated.once", seconds=0, a="unheard"))
    assert (claimed.status, lost, len(journal.noted("start"))) == ("completed", ["unstarted"], 1)

    completed, lost = losing("attempt 1", "client", journal.tasks("gated", seconds=0))
    assert (completed.attempts, lost) == (1, [])

    retried, lost = losing("try 1", "client", [{"capabilityName": "flaky", "input": 1}])
    assert (retried.output, lost) == ("through", ["raised"])

    spent, lost = losing("fanout_spend", "client", journal.tasks("gated", seconds=0, cost=1))
    assert (spent.cost_usd, client.status(spent.fanout_id).cost_usd, lost) == (1, 1, [])

    nested = [{"capabilityName": "test.echo", "input": "nested"}]
    proxy.lose_reply("agent.run.parked", sent_by="client")
    parent, lost = losing('"nested"', "client", journal.tasks("parent", tasks=nested))
    assert (parent.output, lost) == (["nested"], [])
    assert Fanout.all_tenants.filter(depth=2).count() == 1

    # The successor is claimed with the first outcome, and must not keep the window's one place.
    pair = journal.tasks("gated", seconds=0) + journal.tasks("gated", seconds=0, a="successor")
    proxy.lose_reply("successor", sent_by="server")
    runs = outcomes(started := client.dispatch(pair, max_parallel=1))
    assert [run.status for run in runs] == ["completed"] * 2
    assert ("successor" in proxy.lost, setbacks(started)) == (True, ["unstarted"])
