import os
import secrets
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from fanout_apps.upkeep.doctor import diagnose
from fanout_platform import admin
from tests.support.by_hand import tasks
from tests.support.processes import free_port

PRODUCTION = {
    "FANOUT_ALLOWED_HOSTS": "fanout.example.com",
    "FANOUT_HTTPS": "1",
    "FANOUT_SECRET_KEY": secrets.token_hex(32),
}


def troubles(reply):
    return {each["check"]: each["state"] for each in reply["checks"] if each["state"] != "ok"}


def test_production_settings_pass_every_check(fanout, hand):
    assert troubles(fanout.json("doctor", **PRODUCTION)) == {}
    check = [Path(__file__).parents[2] / "manage.py", "check", "--deploy", "--fail-level=WARNING"]
    subprocess.run([sys.executable, *check], env=os.environ | PRODUCTION, check=True)


def test_each_trouble_is_named(fanout, client, finished, hand, rewind, postgres):
    finished()
    rewind(timedelta(hours=1))
    client.dispatch(tasks(1))
    hand.row.delete()
    reply = fanout.json(
        "doctor",
        code=1,
        FANOUT_DATABASE_URL=f"{postgres.url}?options=-c%20synchronous_commit%3Doff",
        FANOUT_NEO4J_URL=f"bolt://127.0.0.1:{free_port()}",
        **PRODUCTION | {"FANOUT_SECRET_KEY": "short"},
    )
    failed = dict.fromkeys(["durability", "workers", "graph"], "failed")
    assert troubles(reply) == failed | {"outbox_lag": "warning", "web": "warning"}
    assert "test.echo" in next(each.detail for each in diagnose()[0] if each.check == "workers")


def test_with_no_indexer_the_outbox_is_named_until_its_work_is_pruned(finished, rewind):
    def finding():
        return next(each for each in diagnose()[0] if each.check == "outbox_lag")

    finished()
    rewind(timedelta(hours=1))
    assert finding().state == "warning"
    assert "outbox grows" in finding().detail
    admin.prune("1m")
    assert finding().state == "ok"


def test_a_database_that_is_away_or_empty(fanout, new_database):
    away = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/fanout"
    said = fanout("doctor", code=1, FANOUT_DATABASE_URL=away).stdout
    assert said.startswith("failed   database")
    assert "hunter2" not in said
    assert (
        "fanout migrate" in fanout("doctor", code=1, FANOUT_DATABASE_URL=new_database("e")).stdout
    )
