import shutil
import socket
from urllib.parse import urlsplit

import neo4j
import psutil
import pytest
from neomodel import db

from fanout_platform.errors import Unavailable
from fanout_platform.local.neo4j import EmbeddedNeo4j

pytestmark = pytest.mark.timeout(600)  # the first use downloads Neo4j


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = EmbeddedNeo4j(tmp_path_factory.mktemp("graph") / "Zoë's home")
    yield server
    server.stop(immediate=True)
    shutil.rmtree(server.home)


def ask(url, cypher):
    db.set_connection(url)
    try:
        return db.cypher_query(cypher)[0]
    finally:
        db.close_connection()


def test_data_and_url_outlast_a_crash(server):
    url = server.url
    server.start()
    assert (server.start(), server.running) == (False, True)
    ask(url, "CREATE (:Kept {n: 7})")
    server.stop(immediate=True)
    assert (server.running, server.pid) == (False, None)

    again = EmbeddedNeo4j(server.home)
    assert again.start()
    assert again.url == url
    assert ask(url, "MATCH (kept:Kept) RETURN kept.n") == [[7]]


def test_it_listens_on_one_loopback_port_and_reports_nothing(server):
    server.start()
    connections = psutil.Process(server.pid).net_connections("inet")
    listening = [tuple(each.laddr) for each in connections if not each.raddr]
    assert listening == [("127.0.0.1", urlsplit(server.url).port)]
    assert ask(server.url, "SHOW SETTINGS 'dbms.usage_report.enabled' YIELD value") == [["false"]]
    assert server.directory.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("auth", [None, ("neo4j", "neo4j")])
def test_it_needs_the_generated_password(server, auth):
    server.start()
    address = f"bolt://127.0.0.1:{urlsplit(server.url).port}"
    with (
        neo4j.GraphDatabase.driver(address, auth=auth) as driver,
        pytest.raises(neo4j.exceptions.AuthError),
    ):
        driver.execute_query("RETURN 1")


def test_a_taken_port_is_named(server):
    server.stop()
    port = urlsplit(server.url).port
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(Unavailable, match=f"Another program has Neo4j's port, {port}"),
    ):
        server.start()
