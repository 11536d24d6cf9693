"""Running a test on both stores: with workers that have the database, and with remote ones.

Mark it `both_stores`. Its `processes.worker` then starts a remote worker for the tenant acme/prod.
Given words, the mark adds only the cases whose ids have one of them.
"""

import os

import pytest

from tests.support.processes import Processes

TENANT = "acme/prod"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_stores"):
        metafunc.parametrize("store", [None, "http"], ids=["postgres", "http"], indirect=True)


def is_on_http(item):
    return hasattr(item, "callspec") and item.callspec.params.get("store") == "http"


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        only = getattr(item.get_closest_marker("both_stores"), "args", ())
        is_chosen = not only or any(each in item.callspec.id for each in only)
        return is_chosen and "harness" not in item.callspec.id  # a harness has no store

    items[:] = [each for each in items if not is_on_http(each) or is_wanted(each)]


class RemoteStore:
    """The web process of a module's remote workers."""

    def __init__(self, folder):
        self.processes, self.folder, self.lease = Processes(folder, dict(os.environ)), folder, None

    def for_worker(self, environment):
        """The URL, and the environment in which a worker has no way to the database."""
        from fanout_platform import admin

        if (lease := environment.get("FANOUT_LEASE_SECONDS", 10)) != self.lease:
            self.processes.close()
            self.server, self.lease = self.processes.server(FANOUT_LEASE_SECONDS=lease), lease
        key = admin.create_key(admin.create_tenant(TENANT).name, "worker").key
        own = {
            "FANOUT_API_KEY": key,
            "FANOUT_HOME": self.folder / "home",
            "FANOUT_LEASE_SECONDS": "",
        }
        return self.server.url, environment | own

    @staticmethod
    def wait_for_registrations():
        """Any that come later find no key."""
        from fanout_apps.tenants.models import ApiKey, Tenant
        from fanout_platform.db.transactions import Lock, locked

        ApiKey.all_tenants.all().delete()
        with locked(*((Lock.CATALOG, each.id) for each in Tenant.objects.all())):
            pass


@pytest.fixture(scope="module")
def store(request, tmp_path_factory):
    """None stands for PostgreSQL."""
    if getattr(request, "param", None) is None:
        yield None
        return
    yield (remote := RemoteStore(tmp_path_factory.mktemp("store")))
    remote.processes.close()
    assert not any("Traceback" in each.log.read_text() for each in remote.processes.started)
    assert not (remote.folder / "home" / "postgres").exists()


def new_tenant(store):
    """For tests that share a worker. A remote worker has only one tenant, so that is emptied."""
    from django.apps import apps

    from fanout_apps.fanouts.traffic import backlog
    from fanout_apps.tenants.accounts import create_tenant
    from fanout_apps.tenants.models import ApiKey, Organization, TenantOwned
    from fanout_platform import Client
    from tests.support.factories import TenantFactory

    if not store:
        return TenantFactory()
    tenant = create_tenant(TENANT)
    for each in (client := Client.local(TENANT)).list():
        each.finished or client.cancel(each.fanout_id)
    backlog.flush()
    for model in apps.get_models():
        if issubclass(model, TenantOwned) and model is not ApiKey:
            model.all_tenants.filter(tenant=tenant)._raw_delete("default")
    own = tenant.organization
    Organization(id=own.id, name=own.name, created_at=own.created_at).save()
    return tenant
