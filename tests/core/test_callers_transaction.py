"""`Client.local` inside `transaction.atomic()` leaves it as it was, and blocks nobody."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import psycopg
import pytest
from django.db import connection, transaction
from django.db.migrations import Migration
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import F

from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.models import Capability, Fanout
from fanout_apps.fanouts.queries import merges
from fanout_apps.fanouts.statements import WORK_CHANNEL
from fanout_apps.upkeep import migrating
from fanout_platform import admin
from fanout_platform.db.connections import borrowed_connection, connection_parameters
from fanout_platform.db.statements import query
from fanout_platform.sdk.capabilities import declared
from tests.recall.conftest import drain, endpoint  # noqa: F401
from tests.support.by_hand import tasks
from tests.support.refusals import refused
from tests.support.waiting import eventually

SETTINGS = "SELECT name, setting FROM pg_settings WHERE source = 'session'"
ADVISORY = "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
GATED = tasks(1, "test.double")
RECORD = {"origin_type": "message", "origin_id": "one", "summary": "It is done."}


@pytest.fixture(autouse=True)
def gated(catalog):
    Capability.objects.filter(name="test.double").update(requires_approval=True)


@pytest.fixture
def other(database):
    with psycopg.connect(**connection_parameters(), options="-c lock_timeout=1s") as opened:
        yield opened


@contextmanager
def open_transaction(other):
    """It rolls back, once it is seen to have its own settings and nothing that others need."""
    with transaction.atomic():
        query("SET LOCAL lock_timeout = '7s'", None)
        before = query(SETTINGS, None)
        yield
        assert query(SETTINGS, None) == before
        assert query(ADVISORY, None) == []
        for table in connection.introspection.table_names():
            other.execute(f"SELECT FROM {table} FOR NO KEY UPDATE NOWAIT")
        transaction.set_rollback(True)


def elsewhere(function):
    thread = ThreadPoolExecutor(1)
    try:
        return thread.submit(borrowed_connection()(function))
    finally:
        thread.shutdown(wait=False)


def publish_stages():
    from fanout_apps.executions import stages  # noqa: F401

    return publish([each for each in declared if each.name == "agent.execution.stages"])


def test_new_work_is_part_of_it(client, other):
    publish_stages()
    with open_transaction(other):
        for job in (tasks(2), tasks(2), GATED, []):
            assert client.status(client.dispatch(job).fanout_id).total_children == len(job)
        client.executions.start(stages=[{"tasks": tasks(1)}])
        client.executions.record(**RECORD)
        elsewhere(lambda: client.executions.record(**RECORD | {"origin_id": "two"})).result(10)
        assert elsewhere(admin.migrate).result(10) == []
        elsewhere(publish_stages).result(10)
    assert Fanout.all_tenants.count() == 1


def test_workers_hear_of_it_at_the_commit(start, other):
    other.execute(f"LISTEN {WORK_CHANNEL}")
    with transaction.atomic():
        start(1)
    assert list(other.notifies(timeout=10, stop_after=1))


def test_a_key_that_has_lapsed_is_used_again(start, hand, other):
    old = start(1, idempotency_key="daily")
    hand.complete(hand.claim())
    Fanout.all_tenants.update(created_at=F("created_at") - timedelta(days=2))
    with open_transaction(other):
        assert start(1, idempotency_key="daily") != old


def test_reads_leave_nothing(client, finished, other, endpoint, drain, monkeypatch):  # noqa: F811
    monkeypatch.setattr(merges, "WORTH_A_COMMIT_SECONDS", -1)
    done = finished([{"summary": "apples", "count": 1}])
    drain("recall")

    def merged():
        return client.aggregate(done, include_merged=True).aggregated_data

    with open_transaction(other):
        assert merged() == elsewhere(merged).result(10)
        [run] = client.results(done)
        assert client.recall("apples").context
        client.result(run.run_id), client.siblings(run.run_id), client.metrics()
        client.explain(done), client.tree(done), client.events(done), client.list()
        client.capabilities(), client.approvals.list(), client.executions.list()


def test_changes_to_committed_work_are_made_at_once(client, start, other):
    publish_stages()
    plain, waiting = start(2), client.dispatch(GATED * 2).fanout_id
    execution = client.executions.start(stages=[{"tasks": tasks(1)}]).execution_id
    first, second = client.approvals.list()
    with open_transaction(other):
        client.pause(plain), client.resume(plain), client.cancel(plain), client.retry(plain)
        client.cancel(plain, run_ids=[next(client.results(plain)).run_id])
        client.approve(first.approval_id), client.reject(second.approval_id)
        client.executions.cancel(execution), client.executions.retry(execution)
    assert client.status(plain).cancelled_children == client.status(waiting).failed_children == 1


def test_its_own_work_can_be_changed_before_the_commit(client):
    with transaction.atomic():
        before = query(SETTINGS, None)
        started = client.dispatch(GATED).fanout_id
        client.approve(client.approvals.list()[0].approval_id)
        with refused("not_finished"):
            client.retry(started)
        client.cancel(started)
        assert query(SETTINGS, None) == before
    assert client.status(started).status == "cancelled"


@pytest.mark.timeout(60, func_only=True)
def test_waiting_for_its_own_work_is_refused_and_loses_nothing(client):
    with transaction.atomic():
        started = client.map("test.echo", [1], wait_seconds=60)
        with refused("not_committed"):
            _ = started.outputs
        with refused("not_committed"):
            next(client.as_completed(started))
        assert client.wait(client.cancel(started).fanout_id).status == "cancelled"
    assert client.status(started).status == "cancelled"


def test_a_wait_sees_the_end_of_committed_work_past_its_snapshot(client, start):
    started = start(1)
    with transaction.atomic():
        query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", None)
        assert not client.status(started).finished
        client.cancel(started)
        assert client.wait(started, timeout=5).status == "cancelled"
        assert [each.status for each in client.as_completed(started)] == ["cancelled"]


def test_a_migration_that_waits_for_it_holds_up_no_other_work(start, other, monkeypatch):
    def alter(*_, **__):
        with connection.schema_editor() as editor:
            editor.execute("LOCK TABLE fanout_run")

    monkeypatch.setattr(
        MigrationExecutor, "migration_plan", lambda *_: [(Migration("next", "shop"), False)]
    )
    monkeypatch.setattr("django.core.management.call_command", alter)
    waiting = "SELECT FROM pg_locks WHERE locktype = 'relation' AND NOT granted"
    with transaction.atomic():
        start(1)
        migration = elsewhere(admin.migrate)
        eventually(lambda: other.execute(waiting).rowcount)
        elsewhere(lambda: start(1)).result(10)
    assert migration.result(30) == ["shop.next"]


def test_a_migration_that_loses_a_deadlock_is_tried_again(monkeypatch):
    statements = ["SELECT 1", "DO $$ BEGIN RAISE deadlock_detected; END $$"]
    monkeypatch.setattr(
        MigrationExecutor, "migration_plan", lambda *_: [(Migration("next", "shop"), False)]
    )
    monkeypatch.setattr(
        "django.core.management.call_command", lambda *_, **__: query(statements.pop(), None)
    )
    monkeypatch.setattr(migrating, "PAUSE_SECONDS", 0)
    assert admin.migrate() == ["shop.next"]
    assert not statements


def test_indexes_are_built_again_beside_writes_and_a_second_host(other):
    app, name = "fanout_fanouts", "0010_indexes"
    MigrationRecorder(connection).record_unapplied(app, name)  # as if it had been interrupted
    waiting = "SELECT FROM pg_locks WHERE locktype = 'virtualxid' AND NOT granted"
    in_turn = "SELECT FROM pg_stat_activity WHERE query ~ '^SELECT pg_.*advisory_xact_lock'"
    write = "UPDATE fanout_run SET label = NULL"
    with transaction.atomic():
        query(write, None)
        hosts = [elsewhere(admin.migrate) for _ in range(2)]
        eventually(lambda: other.execute(waiting).rowcount and other.execute(in_turn).rowcount > 1)
        other.execute(write)
    assert sorted(host.result(30) for host in hosts) == [[], [f"{app}.{name}"]]
    assert not other.execute("SELECT FROM pg_index WHERE NOT indisvalid").rowcount
