"""Behind PgBouncer in transaction mode, where no notification arrives and nothing may stick."""

from contextlib import ExitStack

import psycopg
import pytest

from fanout_platform import Client
from tests.chaos.pgbouncer import SERVER_CONNECTIONS, PgBouncer
from tests.support.fixtures import CAPABILITIES
from tests.support.processes import FANOUT
from tests.support.waiting import eventually

LEFTOVERS = """
SELECT 'setting ' || name FROM pg_settings WHERE source = 'session'
    AND name NOT IN ('application_name', 'client_encoding', 'TimeZone') -- PgBouncer tracks these
UNION ALL SELECT 'prepared ' || statement FROM pg_prepared_statements
UNION ALL SELECT 'listens to ' || pg_listening_channels()
UNION ALL SELECT 'cursor ' || name FROM pg_cursors WHERE is_holdable
UNION ALL SELECT 'lock ' || objid FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooler(database, postgres):
    yield (started := PgBouncer(postgres))
    started.kill()


def test_work_starts_within_a_second_with_no_notification(pooler, processes, client):
    processes.worker(CAPABILITIES, FANOUT_DATABASE_URL=pooler.url)

    def wait_for_a_start():
        fanout_id = client.map("test.echo", [1]).fanout_id
        started_at = eventually(lambda: list(client.results(fanout_id)).pop().started_at)
        return (started_at - client.status(fanout_id).created_at).total_seconds()

    # Each later dispatch has just missed a poll, so even the least wait is the worst case.
    _, *waits = (wait_for_a_start() for _ in range(5))
    assert min(waits) < 1


def test_nothing_sticks_to_the_poolers_connections(pooler, processes, api_key):
    processes.worker(CAPABILITIES, FANOUT_DATABASE_URL=pooler.url)
    server = processes.server(FANOUT_DATABASE_URL=pooler.url)
    with Client(server.url, api_key) as client:
        for _ in range(3):
            assert client.map("test.echo", range(20), wait_seconds=60).status == "completed"
    doctor = processes.start(FANOUT, "doctor", FANOUT_DATABASE_URL=pooler.url)
    doctor.wait(60)
    assert "pooler" in doctor.log.read_text()
    with ExitStack() as held:  # open transactions, so that each gets another server connection
        for _ in range(SERVER_CONNECTIONS):
            connection = held.enter_context(psycopg.connect(pooler.url))
            assert connection.execute(LEFTOVERS).fetchall() == []
