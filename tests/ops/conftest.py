import uuid
from datetime import timedelta

import pytest
from django.apps import apps
from django.db.models import F

from fanout_apps.agents.models import Change, Meter, Reservation
from fanout_apps.fanouts.models import (
    Approval,
    CacheEntry,
    CacheMiss,
    Event,
    Fanout,
    LogChunk,
    Outbox,
    Signal,
    Wait,
)
from fanout_apps.fanouts.statements import database_time
from fanout_apps.fanouts.traffic import backlog
from fanout_apps.recall import indexing
from fanout_apps.tenants.accounts import create_key
from fanout_apps.tenants.models import TenantOwned
from fanout_platform import Client, admin
from fanout_platform.db.statements import query
from fanout_platform.errors import LimitExceeded
from tests.cli.conftest import fanout  # noqa: F401
from tests.recall.conftest import drain, endpoint, neighbour  # noqa: F401
from tests.support.by_hand import run_of, tasks


@pytest.fixture
def finished(client, hand):
    def dispatch(width=2, client=client, **options):
        started = client.dispatch(tasks(width), **options)
        hand.complete(hand.claim())
        return started.fanout_id

    return dispatch


@pytest.fixture
def rewind():
    def by(span):
        """Make all that has happened so far older."""
        backlog.flush()
        Fanout.all_tenants.update(created_at=F("created_at") - span, ended_at=F("ended_at") - span)
        Event.all_tenants.update(at=F("at") - span)
        Outbox.all_tenants.update(created_at=F("created_at") - span)

    return by


@pytest.fixture
def census():
    def rows_of(tenant):
        """How many rows the tenant has in each table that tenants own, present and future."""
        backlog.flush()
        owned = [m for m in apps.get_models() if issubclass(m, TenantOwned) and not m._meta.proxy]
        return {m.__name__: m.all_tenants.filter(tenant_id=tenant.id).count() for m in owned}

    return rows_of


@pytest.fixture
def populate(hand, endpoint, census):  # noqa: F811
    def with_a_finished_tree(tenant):
        client = Client.local(tenant.name)
        create_key(tenant.name, "reader")
        admin.create_webhook(tenant.name, f"{endpoint.url}/hook")
        client.schedules.create("yearly", cron="0 0 1 1 *", dispatch={"tasks": []})
        with pytest.raises(LimitExceeded):
            client.dispatch(tasks(101))
        root = client.dispatch(tasks(1))
        [parent] = hand.claim()
        hand.dispatch(parent, 2)
        children = hand.claim()
        last = children[-1]
        hand.spend(last, 0.25)
        hand.store_step(last, "plan", "1")
        own = {"tenant": tenant, "run_id": last.run}
        Meter.all_tenants.bulk_create([Meter(**own)])
        LogChunk.all_tenants.bulk_create([LogChunk(attempt=1, start=0, size=0, pieces="[]", **own)])
        Signal.all_tenants.bulk_create([Signal(name="go", value="1", queued=True, **own)])
        Wait.all_tenants.bulk_create([Wait(place="nap", is_sleep=True, name="nap", **own)])
        key, now = uuid.uuid4(), database_time()
        CacheMiss.all_tenants.bulk_create(
            [CacheMiss(key=key, leads=True, follows=False, keeps=True, **own)]
        )
        kept = {"stored_at": now, "expires_at": now + timedelta(days=7), "output_bytes": 1}
        CacheEntry.all_tenants.bulk_create(
            [CacheEntry(tenant=tenant, key=key, cost_usd=0, output="1", **kept)]
        )
        own["root_id"] = run_of(last).fanout.root_id
        held = Reservation(id=uuid.uuid4(), attempt=1, lineage=[], cost_usd=1, **own)
        Reservation.all_tenants.bulk_create([held])
        Change.all_tenants.bulk_create([Change(claim=uuid.uuid4(), **own)])
        asked = Approval(uuid=uuid.uuid4(), before_start=False, status="withdrawn", **own)
        Approval.all_tenants.bulk_create([asked])
        hand.complete([*children, parent], [1, 2, list(range(200_000))])  # worth a stored merge
        client.aggregate(root.fanout_id, include_merged=True)
        client.aggregate(root.fanout_id, since="start")
        indexing.index([each.run for each in children])
        rows = census(tenant)
        assert all(rows.values()), f"A new table needs a row here, and pruning: {rows}"
        return rows

    return with_a_finished_tree


@pytest.fixture
def new_database(database, postgres):
    names = []

    def url_of(name):
        query(f"CREATE DATABASE {name}", None)
        names.append(name)
        return f"{postgres.url.rpartition('/')[0]}/{name}"

    yield url_of
    for name in names:
        query(f"DROP DATABASE {name} WITH (FORCE)", None)
