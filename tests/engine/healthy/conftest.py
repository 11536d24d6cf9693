"""These tests harm no process, so each file shares its workers, and each test has a new tenant."""

import os

import pytest

from tests.support.fixtures import emptied_afterwards
from tests.support.processes import Processes
from tests.support.stores import new_tenant


@pytest.fixture(scope="module")
def database(django_db_setup, django_db_blocker, store):
    yield from emptied_afterwards(django_db_blocker)


@pytest.fixture(scope="module")
def fleet_options():
    return {"processes": 2, "concurrency": 8}


@pytest.fixture(scope="module", autouse=True)
def fleet(database, sources, fleet_options, store, tmp_path_factory):
    processes = Processes(tmp_path_factory.mktemp("fleet"), dict(os.environ), store)
    try:
        supervisor = processes.worker(*sources, **fleet_options)
        workers = supervisor.children()
        yield
        assert supervisor.children() == workers, "a worker process was lost"
    finally:
        processes.close()


@pytest.fixture
def tenant(database, store):
    return new_tenant(store)
