import os
from pathlib import Path

import pytest

from tests.engine.journal import Journal
from tests.support.fixtures import CAPABILITIES, emptied_afterwards
from tests.support.processes import Processes
from tests.support.stores import new_tenant

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def database(django_db_setup, django_db_blocker, store):
    yield from emptied_afterwards(django_db_blocker)


@pytest.fixture(scope="module")
def worker(database, store, tmp_path_factory):
    """Each file shares one, and each test has a new tenant."""
    processes = Processes(tmp_path_factory.mktemp("fleet"), dict(os.environ), store)
    try:
        yield processes.worker(
            CAPABILITIES, HERE / "jobs.py", HERE / "programs.py", HERE / "waiters.py"
        )
    finally:
        processes.close()


@pytest.fixture
def tenant(database, store):
    return new_tenant(store)


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")
