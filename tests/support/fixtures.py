import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from tests.support.processes import Processes

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")

TENANT = "acme/prod"
CAPABILITIES = str(Path(__file__).with_name("capabilities.py"))


@pytest.fixture(scope="session")
def postgres():
    from django.conf import settings

    server = settings.FANOUT_EMBEDDED_DATABASE
    server.start()
    yield server
    server.stop(immediate=True)


@pytest.fixture(scope="session")
def django_db_setup(postgres, django_db_blocker):
    """The server is the tests' own, so they use its one database, as subprocesses do."""
    from django.core.management import call_command

    from fanout_platform.db.connections import close_connections

    with django_db_blocker.unblock():
        call_command("migrate", verbosity=0)
    yield
    close_connections()


@pytest.fixture
def database(django_db_setup, django_db_blocker):
    """Real commits, which other processes see. The tables are emptied afterwards."""
    yield from emptied_afterwards(django_db_blocker)


def emptied_afterwards(django_db_blocker):
    from django.db import connection, transaction

    from fanout_apps.fanouts.traffic import backlog
    from fanout_platform.db.base import _pools
    from fanout_platform.db.statements import late_notices

    with django_db_blocker.unblock():
        yield connection
        backlog.flush()
        late_notices.flush()
        connection.close()
        # A test may have restarted the server, and background threads have pools of their own.
        for shared in list(_pools.values()):
            if pool := shared.by_alias.get("default"):
                pool.check()
        kept = {"django_migrations", "django_content_type", "auth_permission"}
        with transaction.atomic(), connection.cursor() as cursor:
            for table in set(connection.introspection.table_names()) - kept:
                cursor.execute(f"DELETE FROM {table}")
        connection.close()


@pytest.fixture
def tenant(database):
    from fanout_apps.tenants.accounts import create_tenant

    return create_tenant(TENANT)


@pytest.fixture
def client(tenant):
    from fanout_platform import Client

    return Client.local(tenant.name)


@pytest.fixture
def catalog(database):
    """The test capabilities, published with no worker running. Gives their ids by name."""
    from fanout_apps.fanouts.catalog import publish
    from fanout_platform.sdk.capabilities import declared
    from tests.support import capabilities

    ours = [each for each in declared if each.function.__module__ == capabilities.__name__]
    return {each.name: key for key, each in publish(ours).items()}


@pytest.fixture
def hand(catalog):
    """A worker with the test capabilities, which the test drives step by step."""
    from tests.support.by_hand import HandWorker

    return HandWorker(catalog.values())


@pytest.fixture
def processes(database, store, tmp_path):
    """Starts real processes on the tests' database, and ends them with all that they started."""
    started = Processes(tmp_path, dict(os.environ), store)
    yield started
    started.close()
    if store:  # its web process may still be registering a process that was killed
        store.wait_for_registrations()


@pytest.fixture
def worker(processes):
    """One supervisor with one worker process that has the test capabilities."""
    return processes.worker(CAPABILITIES)


@pytest.fixture
def server(processes):
    """A web process on the tests' database. Its address is `.url`."""
    return processes.server()


@pytest.fixture
def api_key(tenant):
    """The secret of a dispatcher's key."""
    from fanout_apps.tenants.accounts import create_key

    return create_key(tenant.name, "dispatcher")[1]


@pytest.fixture
def remote(server, api_key):
    """A dispatcher's client over HTTP."""
    from fanout_platform import Client

    with Client(server.url, api_key) as client:
        yield client
