"""A project whose settings extend Fanout's, on databases of its own."""

import json
import subprocess
import sys
from pathlib import Path

from fanout_platform import Client
from fanout_platform.db.statements import query
from tests.cli.conftest import Command
from tests.support.processes import FANOUT
from tests.support.waiting import eventually

PROJECT = Path(__file__).with_name("extending")
HOLDING = Path(__file__).with_name("holding.py")
SETTINGS = ("--settings", "mysite.settings")
ORDERS = """
import contextlib, json
from django.db import transaction
from archive.models import Receipt
from fanout_platform import Client
from shop.models import Line
from shop.orders import place_order

with contextlib.suppress(ZeroDivisionError), transaction.atomic():
    place_order(["lost"])
    1 / 0
client = Client.local()
done = client.wait(place_order(["tea", "jam"]).fanout_id)
fanouts = len(client.list().fanouts)
lines = Line.objects.order_by("id").values_list("id", flat=True)
filed = client.map("archive.file_receipt", lines).outputs
print(json.dumps({
    "summaries": [child.summary for child in done.children],
    "receipts": filed,
    "fanouts": fanouts,
    "packed": Line.objects.filter(packed=True).count(),
    "filed": Receipt.objects.count(),
}))
"""
TO_ARCHIVE = "SELECT pid FROM pg_stat_activity WHERE datname = 'archive' AND usename IS NOT NULL"


def manage(environment, *words):
    command = [sys.executable, "manage.py", *words]
    return subprocess.check_output(command, cwd=PROJECT, env=environment, text=True)


def test_manage_py_runs_a_command_with_the_projects_settings_from_any_folder(
    processes, new_database, tmp_path
):
    url = new_database("managed")
    environment = processes.environment | {"FANOUT_DATABASE_URL": url, "ARCHIVE_DATABASE_URL": url}
    del environment["DJANGO_SETTINGS_MODULE"]
    command = [sys.executable, PROJECT / "manage.py", "fanout", "migrate", "--json"]
    said = subprocess.check_output(command, cwd=tmp_path, env=environment)
    assert "shop.0001_initial" in json.loads(said)["applied"]


def test_a_teams_own_models(processes, new_database, monkeypatch):
    urls = {
        "FANOUT_DATABASE_URL": new_database("shop"),
        "ARCHIVE_DATABASE_URL": new_database("archive"),
    }
    environment = processes.environment = processes.environment | urls | {"FANOUT_POOL_SIZE": "2"}
    del environment["DJANGO_SETTINGS_MODULE"]
    fanout = Command(PROJECT, *SETTINGS, **urls)
    assert "shop.0001_initial" in fanout.json("migrate")["applied"]
    manage(environment, "migrate", "--database", "archive")
    fanout("tenants", "create", "default/default")
    key = fanout("keys", "create", "default/default", "--role", "dispatcher").stdout.strip()
    monkeypatch.chdir(PROJECT)
    sources = [f"--capabilities={HOLDING}"]
    worker = processes.start(FANOUT, "worker", *SETTINGS, *sources, "--processes=1")
    client = Client(processes.server().url, key)
    eventually(lambda: "is ready" in worker.log.read_text(), timeout=60)

    assert json.loads(manage(environment, "shell", "-v0", "-c", ORDERS)) == {
        "summaries": ["Packed tea", "Labelled tea", "Packed jam", "Labelled jam"],
        "receipts": ["Filed tea", "Filed jam"],
        "fanouts": 1,
        "packed": 2,
        "filed": 2,
    }

    def status_of(name, inputs):
        return client.wait(client.map(name, inputs).fanout_id, timeout=60).status

    # Three runs hold two connections for longer than the pool's timeout.
    assert status_of("holding.slow", [4] * 3) == "completed"
    assert "FANOUT_POOL_SIZE" in worker.log.read_text()
    assert status_of("holding.thread", range(20)) == "completed"
    assert status_of("holding.shared", [0.1] * 50) == "completed"
    eventually(lambda: not query(TO_ARCHIVE, None))

    # A connection that async runs share is cut while one of them goes on.
    client.map("holding.shared", [600])
    [(pid,)] = eventually(lambda: query(TO_ARCHIVE, None))
    query("SELECT pg_terminate_backend(%s)", [pid])
    eventually(lambda: status_of("holding.shared", [0]) == "completed")
