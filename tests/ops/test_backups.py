import json
import os

import psycopg
import pytest

from fanout_platform import Client
from fanout_platform.local.postgres import EmbeddedPostgres
from tests.support.by_hand import tasks
from tests.support.fixtures import CAPABILITIES

ODD = {"z": "nul \0, lone \ud800", "a": 10**30}
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


def contents(url):
    with psycopg.connect(url) as db:
        tables = [name for (name,) in db.execute(TABLES)]
        return {name: sorted(db.execute(f"SELECT t::text FROM {name} t")) for name in tables}


@pytest.fixture
def new_home(tmp_path):
    server = EmbeddedPostgres(tmp_path / "home")
    yield server
    server.stop(immediate=True)


def test_a_round_trip_with_work_in_flight(
    fanout, tenant, client, api_key, populate, census, hand, postgres, processes, new_home, tmp_path
):
    populate(tenant)
    live = client.map("test.echo", [ODD, 2, 3])
    hand.complete(hand.claim(1), [ODD])
    hand.claim(1, lease=1)
    census(tenant)
    fanout("backup", "a.dump")
    assert (tmp_path / "a.dump").stat().st_mode & 0o077 == 0
    there = {"FANOUT_HOME": str(new_home.home)}
    fanout("restore", "a.dump", **there)
    assert contents(new_home.url) == contents(postgres.url)

    processes.worker(CAPABILITIES, FANOUT_LEASE_SECONDS=2, **there)
    restored = Client(processes.server(**there).url, api_key)
    assert restored.wait(live.fanout_id, timeout=60).status == "completed"
    outputs = [run.output for run in restored.results(live.fanout_id)]
    assert json.dumps(outputs) == json.dumps([ODD, 2, 3])
    assert restored.dispatch(tasks(1), wait_seconds=60).status == "completed"


def test_another_server_and_what_is_refused(fanout, finished, postgres, new_database, tmp_path):
    finished()
    programs = f"{postgres.program('pg_dump').parent}{os.pathsep}{os.environ['PATH']}"
    empty = {"FANOUT_DATABASE_URL": new_database("empty"), "PATH": programs}
    fanout("backup", "a.dump", FANOUT_DATABASE_URL=postgres.url, PATH=programs)
    whole = (tmp_path / "a.dump").read_bytes()
    (tmp_path / "cut.dump").write_bytes(whole[:-200])
    (tmp_path / "text.dump").write_text("hello")
    assert "file_exists" in fanout.refuses("backup", "a.dump")
    assert "not_migrated" in fanout.refuses("backup", "b.dump", **empty)
    assert "database_not_empty" in fanout.refuses("restore", "a.dump")
    assert "not_a_backup" in fanout.refuses("restore", "text.dump", **empty)
    assert "Nothing was restored" in fanout.refuses("restore", "cut.dump", **empty)
    fanout("restore", "a.dump", **empty)
    assert len(contents(empty["FANOUT_DATABASE_URL"])["fanout_run"]) == 2
