"""Fixtures that a module imports to run all its tests on one worker, each in a new tenant.

A worker takes seconds to import its model libraries. A test that kills its worker, or needs other
settings, belongs in a module that uses `start_worker`.
"""

import os
from uuid import uuid4

import pytest

from fanout_apps.tenants.accounts import create_tenant
from tests.agents.conftest import PRICES, TOOLS
from tests.agents.scripted import ScriptedModel
from tests.support.fixtures import emptied_afterwards
from tests.support.processes import Processes

__all__ = [
    "database",
    "folder",
    "model",
    "shared_model",
    "tenant",
    "worker_options",
    "worker_sources",
]


@pytest.fixture(scope="module")
def database(django_db_setup, django_db_blocker):
    yield from emptied_afterwards(django_db_blocker)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def worker_options():
    return {"FANOUT_MODEL_SMALL": "openai-chat:little"}


@pytest.fixture(scope="module")
def worker_sources():
    return [TOOLS]


@pytest.fixture(scope="module")
def shared_model(database, folder, worker_options, worker_sources):
    """Its worker is `.supervisor`."""
    server, processes = ScriptedModel(), Processes(folder, dict(os.environ))
    given = {"TEST_CALLS": folder / "calls", "FANOUT_MODEL_PRICES": PRICES}
    try:
        options = server.environment | given | worker_options
        server.supervisor = processes.worker(*worker_sources, **options)
        yield server
    finally:
        processes.close()
        server.stop()


@pytest.fixture
def model(shared_model):
    shared_model.reset()
    return shared_model


@pytest.fixture
def tenant(database):
    return create_tenant(f"acme/t{uuid4().hex}")
