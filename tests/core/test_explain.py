"""Each situation gives its own code, and no other."""

import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Capability, Fanout, Throttle, Worker
from fanout_apps.fanouts.queries.wording import worded
from fanout_apps.fanouts.statements import SQL
from fanout_apps.fanouts.transitions.settle import Kind
from tests.support.by_hand import HandWorker, run_of


@pytest.fixture(autouse=True)
def _workers_stay_live(settings):
    settings.FANOUT_LEASE_SECONDS = 600


@pytest.fixture
def why(client):
    """The number of runs that each code accounts for."""

    def explain(fanout_id):
        reasons = client.explain(fanout_id).reasons
        assert all(each.detail and each.remedy and each.run_ids for each in reasons)
        return {each.code: each.runs for each in reasons}

    return explain


@pytest.fixture
def throttle(catalog):
    return Throttle.objects.filter(id=Capability.objects.get(name="test.echo").throttle_id)


def test_finished_work_has_no_reasons(why, finished):
    assert why(finished([1])) == {}


def test_starting_and_then_running(why, start, hand):
    root = start(3)
    assert why(root) == {"starting": 3}
    hand.claim()
    assert why(root) == {"running": 3}


def test_no_worker_when_the_others_lack_the_capability_or_are_silent(why, start, catalog):
    HandWorker([catalog["test.double"]])
    HandWorker(catalog.values(), seen_at="2001-01-01T00:00Z")
    HandWorker(catalog.values(), ended_at=Now())
    assert why(start(2)) == {"no_worker": 2}


def test_workers_busy(why, start, hand):
    Worker.objects.update(slots=1)
    start(1)
    hand.claim()
    assert why(start(2)) == {"workers_busy": 2}


def test_max_parallel(why, start, hand):
    root = start(5, max_parallel=2)
    hand.claim()
    assert why(root) == {"running": 2, "max_parallel": 3}


def test_tenant_limit(why, start, hand, limits):
    root = start(3)
    hand.claim(1)
    limits(concurrency=1)
    assert hand.claim() == []
    assert why(root) == {"running": 1, "tenant_limit": 2}


def test_capability_limit(why, start, hand, throttle):
    root = start(3)
    hand.claim(1)
    throttle.update(concurrency=1)
    assert hand.claim() == []
    assert why(root) == {"running": 1, "capability_limit": 2}


def test_rate_limited_once_the_rate_is_spent(why, start, hand, throttle):
    root = start(2)
    throttle.update(rate_starts=2, rate_seconds=600)
    for expected in ("starting", "rate_limited"):
        SQL.run("record_starts", throttle=throttle.get().id, count=1, period=600)
        assert why(root) == {expected: 2}


def test_backoff_and_rate_limited_during_a_hold(why, start, hand):
    root = start(3)
    [refused] = hand.claim(1)
    SQL.run("hold", run=refused.run, attempt=refused.attempt, seconds=600)
    hand.set_back([refused], Kind.DEFERRED, delay=600)
    assert hand.claim() == hand.claim(admitted=True) == []
    assert why(root) == {"backoff": 1, "rate_limited": 2}


def test_a_hold_and_a_rate_each_have_their_own_remedy(client, start, hand, throttle):
    root = start(2)
    throttle.update(key="a model", rate_starts=1, rate_seconds=600, concurrency=1)
    SQL.run("record_starts", throttle=throttle.get().id, count=1, period=600)
    [rate] = client.explain(root).reasons
    throttle.update(hold_until="2999-01-01T00:00Z")
    [hold] = client.explain(root).reasons
    assert "hold" not in rate.detail + rate.remedy
    assert "rate" not in (hold.detail + hold.remedy).split()
    assert hold.remedy.endswith("fanout holds lift 'a model'")


def test_paused(why, client, start, hand):
    root = start(3)
    hand.claim(1)
    client.pause(root)
    assert why(root) == {"paused": 2, "running": 1}


def test_awaiting_children_beside_what_holds_them(why, start, hand):
    root = start(1)
    [parent] = hand.claim()
    hand.park(parent, nested := hand.dispatch(parent, 2))
    hand.claim()
    assert why(root) == {"awaiting_children": 1, "running": 2}
    assert why(nested) == {"running": 2}


def test_lease_expired_names_the_run(why, client, start, hand):
    root = start(1)
    [lapsed] = hand.claim(lease=-1)
    assert why(root) == {"lease_expired": 1}
    assert client.explain(root).reasons[0].run_ids == [run_of(lapsed).public_id]


def test_isolated_after_two_crashes(why, start, hand):
    root = start(2)
    for _ in range(2):
        hand.set_back(hand.claim(), Kind.CRASHED)
    assert hand.claim() == []
    assert why(root) == {"isolated": 2}


def test_earlier_attempt_until_its_code_has_stopped(why, start, hand):
    root = start(1)
    hand.set_back(hand.claim(), Kind.LOST)
    assert why(root) == {"earlier_attempt": 1}
    assert len(hand.claim()) == 1


def test_stopping_until_the_sweeper_comes(why, start, hand):
    root = start(2, timeout_seconds=600)
    hand.claim(1)
    Fanout.all_tenants.update(deadline=Now())
    assert why(root) == {"stopping": 2}


def test_a_workload_without_a_worker_is_named_with_its_own_remedy():
    detail, remedy = worded("no_worker", "agent.execution.specialist/audit", fanout="fan_1")
    assert detail == "No live worker can run the specialist of audit."
    assert "--workloads DIR" in remedy


@pytest.mark.parametrize("key", ["tools files", "acme/prod tools files"])
@pytest.mark.parametrize(
    ("code", "option"), [("capability_limit", "concurrency"), ("rate_limited", "rate")]
)
def test_the_remedy_for_a_tools_limit_names_the_files_option(key, code, option):
    facts = {"key": key, "concurrency": 1, "seconds": 1}
    assert f"fanout.{option} of files in the --tools file" in worded(code, "files.read", **facts)[1]
    assert "@capability" in worded(code, "docs.review", **facts)[1]
