from datetime import UTC, datetime, timedelta

import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import CacheEntry, Event, Fanout, Run
from fanout_apps.upkeep import deleting, retention
from fanout_apps.upkeep.models import Chore
from fanout_platform import Client, admin, capability
from fanout_platform.errors import FanoutError, NotFound
from tests.support.by_hand import tasks
from tests.support.factories import TenantFactory
from tests.support.races import overlap
from tests.support.waiting import eventually

DAY = timedelta(days=1)
SETTINGS_OF_A_TENANT = {"ApiKey", "Webhook", "Space", "Schedule"}


def remaining():
    return {each.public_id for each in Fanout.all_tenants.all()}


def delete_now(tenant):
    root = Fanout.all_tenants.earliest("id")
    return deleting.delete_trees(tenant.id, [root.id], root.created_at + DAY)["trees"]


def test_no_table_is_forgotten_and_no_other_tenant_touched(tenant, populate, census, rewind):
    other = TenantFactory(organization=tenant.organization)
    ours, theirs = populate(tenant), populate(other)
    rewind(2 * DAY)
    assert admin.prune("1d", dry_run=True).runs == 6
    assert admin.prune("3d").runs == 0
    assert census(tenant) == ours
    done = admin.prune("1d", tenant=tenant.name)
    assert (done.trees, done.fanouts, done.runs, done.graph_pending) == (1, 2, 3, False)
    assert {name for name, rows in census(tenant).items() if rows} == SETTINGS_OF_A_TENANT | {
        "CacheEntry"
    }
    assert census(other) == theirs


def test_an_old_root_with_live_work_below_stays_whole(client, hand, rewind):
    root = client.dispatch(tasks(1))
    [parent] = hand.claim()
    hand.dispatch(parent, 1)
    hand.complete([parent])
    rewind(9 * DAY)
    assert client.status(root.fanout_id).status == "completed"
    assert admin.prune("1d").runs == 0
    hand.complete(hand.claim())
    assert admin.prune("1d").runs == 0  # its age counts from its last ending
    rewind(2 * DAY)
    assert admin.prune("1d").runs == 2


def test_a_waiting_approval_stays(client, rewind):
    from fanout_apps.fanouts.catalog import publish
    from fanout_platform.sdk.capabilities import declared

    capability("ops.gated", requires_approval=True)(lambda value: value)
    publish([declared.pop()])
    started = client.map("ops.gated", [1])
    rewind(9 * DAY)
    assert admin.prune("0s", forget_keys=True).runs == 0
    [waiting] = client.approvals.list().approvals
    client.reject(waiting.approval_id)
    assert client.status(started.fanout_id).status == "failed"
    assert admin.prune("0s").runs == 1


def test_an_idempotency_key_keeps_its_promise(client, finished, rewind):
    keyed = finished(idempotency_key="order-7")
    finished()
    rewind(timedelta(hours=23))
    done = admin.prune("1h")
    assert (done.trees, done.kept_for_keys) == (1, 1)
    assert client.dispatch(tasks(2), idempotency_key="order-7").fanout_id == keyed
    rewind(timedelta(hours=2))
    assert admin.prune("1h").trees == 1
    finished(idempotency_key="order-8")
    assert admin.prune("0s", forget_keys=True).trees == 1


def test_the_key_of_delayed_work_counts_from_its_start(client, finished):
    keyed, now = finished(idempotency_key="order-9"), datetime.now(UTC)
    start = now - timedelta(hours=2)
    Fanout.all_tenants.update(created_at=now - timedelta(days=2), start_at=start, ended_at=start)
    assert admin.prune("1h").kept_for_keys == 1
    assert client.dispatch(tasks(2), idempotency_key="order-9").fanout_id == keyed
    # Work that was cancelled long before its start is not kept until then.
    Fanout.all_tenants.update(start_at=now + timedelta(days=9), ended_at=now - timedelta(hours=25))
    assert admin.prune("1h").trees == 1


def test_a_retry_that_comes_first_keeps_its_tree(client, tenant, hand):
    root = client.dispatch(tasks(2))
    hand.fail(hand.claim())
    assert overlap(lambda: client.retry(root.fanout_id), lambda: delete_now(tenant))[1] == 0
    assert hand.complete(hand.claim()) == 2


def test_a_retry_that_comes_second_finds_nothing(client, tenant, hand):
    root = client.dispatch(tasks(2))
    hand.fail(hand.claim())
    with pytest.raises(NotFound):
        overlap(lambda: delete_now(tenant), lambda: client.retry(root.fanout_id))
    assert not Run.all_tenants.exists()


def test_an_interruption_leaves_only_whole_trees(client, finished, monkeypatch):
    trees = [finished(3) for _ in range(7)]
    monkeypatch.setattr(retention, "PAGE", 1)
    monkeypatch.setattr(retention, "RUNS_AT_ONCE", 6)
    real, calls = deleting.leave_chores, iter(range(9))

    def interrupted(*arguments):
        if next(calls) == 1:
            raise KeyboardInterrupt
        real(*arguments)

    monkeypatch.setattr(deleting, "leave_chores", interrupted)
    with pytest.raises(KeyboardInterrupt):
        admin.prune("0s")
    assert remaining() == set(trees[2:])
    assert [len(list(client.results(each))) for each in trees[2:]] == [3] * 5
    assert admin.prune("0s").runs == 15


def test_what_was_written_during_a_deletion_goes_later(tenant, finished, census):
    key = Fanout.all_tenants.get(uuid=ids.parse_uuid("fan", finished())).id
    admin.prune("0s")
    Event.all_tenants.bulk_create([Event(tenant=tenant, fanout_id=key, kind="late")])
    Chore.objects.update(due_at=Now())
    deleting.do_chores()
    assert not any(census(tenant).values())
    assert not Chore.objects.exists()


def test_retention_is_off_until_an_organization_has_one(finished, rewind, processes):
    kept = {finished(client=Client.local(TenantFactory().name))}
    finished()
    rewind(900 * DAY)
    kept.add(finished())
    retention.apply_retention()
    assert len(remaining()) == 3
    assert admin.limits("acme", retention=30 * DAY).retention == "30d"
    processes.server()
    eventually(lambda: remaining() == kept, timeout=60)
    assert admin.limits("acme", retention="forever").retention == "forever"


def test_no_cached_output_outlasts_a_retention(tenant, populate):
    young, unlimited = TenantFactory(organization=tenant.organization), TenantFactory()
    for each in (tenant, young, unlimited):
        populate(each)
    CacheEntry.all_tenants.exclude(tenant=young).update(stored_at=Now() - 2 * DAY)
    admin.limits("acme", retention=DAY)
    retention.apply_retention()
    assert {each.tenant for each in CacheEntry.all_tenants.all()} == {young, unlimited}


@pytest.mark.parametrize("age", ["0s", "30", "1y", "-1d", "99999w", "", timedelta(-1), 30])
def test_a_retention_that_could_be_misread_is_refused(tenant, age):
    with pytest.raises(FanoutError, match="retention"):
        admin.limits("acme", retention=age)
    assert admin.limits("acme").retention == "forever"


def test_the_commands(fanout, finished):
    finished()
    finished(idempotency_key="mine")
    assert "invalid_age" in fanout.refuses("prune", "--older-than", "30")
    said = fanout("prune", "--older-than", "0s").stdout
    assert "Deleted 2 runs in 1 fan-out" in said
    assert "--forget-keys" in said
    assert fanout.json("limits", "acme", "--retention", "36h")["retention"] == "36h"
    assert "--yes" in fanout.refuses("tenants", "delete", "acme/prod")
    assert fanout.json("tenants", "delete", "acme/prod", "--yes")["runs"] == 2
