"""A sweep passes over whatever is locked, does the rest, and catches up afterwards."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Capability, Fanout, Run
from fanout_apps.fanouts.transitions import sweep as sweep_module
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_platform.db.connections import borrowed_connection, connection_parameters
from fanout_platform.db.transactions import Lock

LOCKS = {
    "run": "SELECT FROM fanout_run WHERE fanout_id = %s FOR UPDATE",
    "fan-out": "SELECT FROM fanout_fanout WHERE id = %s FOR UPDATE",
    "tree": f"SELECT pg_advisory_xact_lock({(0x70 + Lock.TREE) << 56} | %s::bigint)",
}


@contextmanager
def swept_beside(lock):
    """One sweep has ended while another transaction has this lock on the first fan-out."""
    with (
        ThreadPoolExecutor(1) as thread,
        psycopg.connect(**connection_parameters()) as holder,
        holder.transaction(),
    ):
        holder.execute(LOCKS[lock], [Fanout.all_tenants.earliest("id").id])
        thread.submit(borrowed_connection()(sweep)).result(timeout=10)
        yield


def statuses():
    return list(Run.all_tenants.order_by("id").values_list("status", flat=True))


@pytest.mark.parametrize(
    ("lock", "max_attempts", "meanwhile", "afterwards"),
    [
        ("run", 3, ["running", "pending"], "pending"),
        ("fan-out", 3, ["pending", "pending"], "pending"),
        ("fan-out", 1, ["running", "failed"], "failed"),
    ],
)
def test_expired_leases(start, hand, settings, lock, max_attempts, meanwhile, afterwards):
    settings.FANOUT_LEASE_SECONDS = 0
    Capability.objects.update(max_attempts=max_attempts)
    start(1), start(1)
    hand.claim(lease=0)
    with swept_beside(lock):
        assert statuses() == meanwhile
    sweep()
    assert statuses() == [afterwards] * 2


@pytest.mark.parametrize("lock", LOCKS)
@pytest.mark.parametrize("flagged", [None, "timed_out"])
def test_deadlines(start, lock, flagged):
    start(1), start(1)
    Fanout.all_tenants.update(deadline=Now(), stop_reason=flagged)
    with swept_beside(lock):
        assert statuses() == ["pending", "cancelled"]
    sweep()
    assert statuses() == ["cancelled"] * 2


def test_recounts(start, hand):
    fanouts = Fanout.all_tenants.order_by("id")
    start(1), start(1)
    hand.complete(hand.claim())
    fanouts.update(completed=0, ended_at=None)
    with swept_beside("fan-out"):
        assert [each.completed for each in fanouts.all()] == [0, 1]
    sweep()
    assert [each.completed for each in fanouts.all()] == [1, 1]


@pytest.mark.parametrize("due", [None, "lease", "stopping", "timer", "deadline", "count", "job"])
def test_the_sweeper_sweeps_only_if_something_is_due(start, hand, settings, monkeypatch, due):
    swept = []
    monkeypatch.setattr(sweep_module, "sweep", lambda **_: swept.append(True))
    settings.FANOUT_LEASE_SECONDS = 0
    start(1)
    claimed = hand.claim(lease=-1 if due == "lease" else 600)
    fanouts = Fanout.all_tenants
    if due == "stopping":
        hand.set_back(claimed, Kind.LOST)
    elif due == "timer":
        hand.set_back(claimed, Kind.DEFERRED, delay=1e-6)
    elif due == "deadline":
        fanouts.update(deadline=Now())
    elif due in ("count", "job"):
        hand.complete(claimed)
        left_open = {"open_until": Now()} if due == "job" else {"completed": 0}
        fanouts.update(ended_at=None, **left_open)
    sweep_module.Sweeper().tick()
    assert bool(swept) == bool(due)


@pytest.mark.parametrize("then", ["runs", "waits", "completes"])
def test_a_start_is_noted_although_its_fanout_was_locked_at_the_claim(client, start, hand, then):
    """A parent that parks has this lock, often just as its children are claimed."""
    started = start(2, max_parallel=1)
    with psycopg.connect(**connection_parameters()) as holder, holder.transaction():
        holder.execute("SELECT FROM fanout_fanout FOR SHARE")
        claimed = hand.claim()
    queued, delayed = start(1), start(1, delay_seconds=60)
    if then == "waits":
        hand.set_back(claimed, Kind.DEFERRED, delay=60)
    elif then == "completes":
        hand.complete(claimed)
    sweep_module.Sweeper().tick()
    seen = [client.status(each).status for each in (started, queued, delayed)]
    assert seen == ["running", "pending", "pending"]
    assert Fanout.all_tenants.earliest("id").started_at
