import pytest
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Run
from fanout_apps.tenants.callers import authenticate
from fanout_apps.tenants.models import Tenant
from fanout_apps.upkeep.deleting import do_chores
from fanout_apps.upkeep.models import Chore
from fanout_platform import admin
from fanout_platform.errors import NotFound, Unauthorized
from tests.support.by_hand import tasks
from tests.support.factories import TenantFactory
from tests.support.fixtures import CAPABILITIES
from tests.support.races import overlap
from tests.support.waiting import eventually


def test_all_of_its_data_goes_and_nobody_elses(tenant, client, api_key, populate, census, hand):
    other = TenantFactory(organization=tenant.organization)
    populate(tenant)
    theirs = populate(other)
    client.dispatch(tasks(3), idempotency_key="live")
    running = hand.claim(2)
    assert admin.delete_tenant(tenant.name).runs == 6
    assert hand.complete(running) == 0
    assert not any(census(tenant).values())
    assert census(other) == theirs
    assert [each.name for each in admin.list_tenants()] == [other.name]
    with pytest.raises(Unauthorized):
        authenticate(api_key)
    with pytest.raises(NotFound, match="deleted"):
        client.dispatch(tasks(1))
    Chore.objects.update(due_at=Now())
    do_chores()
    assert not Chore.objects.exists()


def test_a_worker_lets_go_of_its_live_work(tenant, client, neighbour, processes, census):
    worker = processes.worker(CAPABILITIES, concurrency=4)
    client.map("test.sleep", [600] * 3)
    client.map("test.split", [[15, 15]] * 1)
    eventually(lambda: Run.all_tenants.filter(status="completed").exists())
    admin.delete_tenant(tenant.name)
    neighbour.map("test.sleep", [600] * 4)
    eventually(lambda: Run.all_tenants.filter(status="running").count() == 4)
    assert not any(census(tenant).values())
    assert "Traceback" not in worker.log.read_text()


def test_calls_in_flight_find_no_tenant(tenant, client, catalog):
    def delete():
        Tenant.objects.filter(id=tenant.id).delete()

    with pytest.raises(NotFound, match="deleted"):
        overlap(delete, lambda: client.dispatch(tasks(1)))
    with pytest.raises(NotFound, match="deleted"):
        client.executions.start(goal="Anything")
    assert not Run.all_tenants.exists()
