import os

import httpx2
import pytest

from tests.support.processes import Processes


@pytest.fixture(scope="module")
def server(django_db_setup, tmp_path_factory):
    """One web process for a whole module. A test that harms it starts its own."""
    started = Processes(tmp_path_factory.mktemp("server"), dict(os.environ))
    server = started.server()
    yield server
    started.close()
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def http(server, api_key):
    """Plain HTTP, as a dispatcher."""
    headers = {"Authorization": f"Bearer {api_key}"}
    with httpx2.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as client:
        yield client
