"""What an earlier release stored opens whole and finishes. `record.py` made the data."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
import psycopg
import pytest
from django.contrib.auth.models import User
from django.core import signing

from fanout_platform import Client
from fanout_platform.errors import Forbidden, NotFound, Unauthorized
from fanout_platform.local.postgres import EmbeddedPostgres
from tests.cli.conftest import Command
from tests.support.processes import FANOUT, Processes, free_port
from tests.support.waiting import eventually
from tests.upgrade.reading import read

HERE = Path(__file__).parent
BACKUP = HERE / "0.1.0" / "backup.dump"
SEEN = json.loads((HERE / "0.1.0" / "seen.json").read_text())
FINISHED, UNFINISHED, KEYS = SEEN["finished"], SEEN["unfinished"], SEEN["keys"]
SESSION = "s" * 32
MEMBER = """
INSERT INTO auth_user (id, username, password, is_superuser, is_staff, is_active, first_name,
    last_name, email, date_joined) VALUES (77, 'member', '!', false, true, true, '', '', '', now());
INSERT INTO fanout_membership (user_id, organization_id, operate, approve, manage)
SELECT 77, id, true, false, false FROM fanout_organization WHERE name = 'acme';
INSERT INTO fanout_audit (actor, organization_id, action, target, outcome, refused)
SELECT 'console:operator', id, 'Create key', name, 'Kept for ' || name, false
FROM fanout_organization
"""

pytestmark = pytest.mark.timeout(400)


@contextmanager
def new_home(folder):
    """Its database, and the processes that are started in it."""
    server = EmbeddedPostgres(folder / "home")
    processes = Processes(folder, os.environ | {"FANOUT_HOME": str(server.home)})
    try:
        yield server, processes
    finally:
        processes.close()
        server.stop(immediate=True)


def limited_to(old, new):
    """A later release may add fields to a reply, so only those of the old one are compared."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: limited_to(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(limited_to, old, new))
    return new


def assert_reads_as_before(client, public_id):
    before = SEEN["reads"][public_id]
    assert limited_to(before, read(client, public_id)) == before


def outputs(client, fanout_id):
    done = client.wait(fanout_id, timeout=120)
    runs = list(client.results(fanout_id))
    assert done.status == "completed", [run.error_reason for run in runs]
    return [run.output for run in runs]


def test_a_backup_restores_and_reads_back_whole(tmp_path):
    with new_home(tmp_path) as (database, processes):
        fanout = Command(tmp_path, FANOUT_HOME=str(database.home))
        fanout("restore", BACKUP)
        # With no worker, and a lease in which the sweeper frees nothing, only a pause can end.
        server = processes.server(FANOUT_LEASE_SECONDS=3600)
        with Client(server.url, KEYS["approver"]) as client:
            for name, public_id in (FINISHED | UNFINISHED).items():
                if name != "deferred":
                    assert_reads_as_before(client, public_id)
        events = fanout.json("events", FINISHED["failed_tree"], "--tenant", "default/default")
        assert any("in fragile" in each.get("traceback", "") for each in events["events"])
        accounts = {
            "keys": fanout.json("keys", "list")["keys"],
            "limits": fanout.json("limits", "acme"),
            "webhooks": fanout.json("webhooks", "list")["webhooks"],
        }
        assert limited_to(SEEN["accounts"], accounts) == SEEN["accounts"]


def test_tables_that_are_not_migrated_yet_name_the_command(tmp_path):
    with new_home(tmp_path) as (database, _):
        restore_unmigrated(database)
        fanout = Command(tmp_path, FANOUT_HOME=str(database.home))
        assert "Run: fanout migrate" in fanout.refuses("list", "--tenant", "default/default")


def restore_unmigrated(database):
    database.start()
    subprocess.run([database.program("pg_restore"), f"--dbname={database.url}", BACKUP], check=True)


def add_a_member(url):
    """The recording never used the console, so these rows are written into its tables by hand."""
    secret = SEEN["home"]["secret-key"].strip()
    session = {
        "_auth_user_id": "77",
        "_auth_user_backend": "django.contrib.auth.backends.ModelBackend",
        "_auth_user_hash": User(password="!")._get_session_auth_hash(secret),
    }
    signed = signing.dumps(session, secret, "django.contrib.sessions.SessionStore", compress=True)
    with psycopg.connect(url) as db:
        db.execute(MEMBER)
        db.execute("INSERT INTO django_session VALUES (%s, %s, '2999-01-01')", [SESSION, signed])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The old release's home with its tables as they were, once this one's `fanout up` runs."""
    with new_home(tmp_path_factory.mktemp("upgrade")) as (database, processes):
        restore_unmigrated(database)
        add_a_member(database.url)
        for name, text in SEEN["home"].items():
            if name.startswith("postgres/"):  # an old home needs the same place and version
                assert (database.home / name).read_text() == text
            else:
                (database.home / name).write_text(text)
        options = ["--port", free_port(), "--processes", 1, "--capabilities", HERE / "work.py"]
        up = processes.start(FANOUT, "up", *options, FANOUT_LEASE_SECONDS=5, HF_HUB_OFFLINE=1)

        def ready():
            assert up.poll() is None, up.log.read_text()
            return "Fanout is ready" in up.log.read_text()

        eventually(ready, timeout=150)
        yield database.home


@pytest.fixture
def url(home):
    return (home / "url").read_text().strip()


@pytest.fixture
def client(url):
    with Client(url, SEEN["home"]["api-key"]) as client:
        yield client


@pytest.fixture
def approver(url):
    with Client(url, KEYS["approver"]) as client:
        yield client


def test_the_home_keeps_its_key_and_its_login(home, url):
    assert {name: (home / name).read_text() for name in SEEN["home"]} == SEEN["home"]
    with httpx2.Client(base_url=url, follow_redirects=True, timeout=60) as browser:
        form = browser.get("/admin/")
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]
        password = SEEN["home"]["operator-password"].strip()
        login = {"username": "operator", "password": password, "csrfmiddlewaretoken": token}
        page = browser.post(form.url, data=login)
        assert (page.status_code, page.url.path) == (200, "/admin/")


def test_a_member_keeps_their_session_their_organization_and_its_audit_log(url):
    with httpx2.Client(base_url=url, cookies={"fanout_session": SESSION}, timeout=60) as browser:
        tenants, audit = (browser.get(f"/admin/{page}/").text for page in ("tenants", "audit"))
    assert ("acme/prod" in tenants, "default/default" in tenants) == (True, False)
    assert ("Kept for acme" in audit, "Kept for default" in audit) == (True, False)


def test_keys_open_what_they_did(url, approver):
    neighbour = Client(url, KEYS["neighbour"])
    assert outputs(neighbour, SEEN["theirs"]) == ["theirs"]
    with pytest.raises(NotFound):
        neighbour.status(FINISHED["plain"])
    with pytest.raises(Forbidden):
        approver.map("upgrade.echo", [1])
    for name in ("revoked", "expired"):
        with pytest.raises(Unauthorized):
            Client(url, KEYS[name]).list()


def test_only_the_key_of_the_home_reads_logs_and_old_tracebacks(client, approver):
    events = client.events(FINISHED["failed_tree"]).events
    run_id = next(event.run_id for event in events if "in fragile" in (event.traceback or ""))
    assert any("in fragile" in line.text for line in client.logs(run_id))
    with pytest.raises(Forbidden):
        approver.logs(run_id)


def test_finished_work_stays_as_it_was(client):
    for name in ("plain", "compressed", "delegated", "execution", "rejected", "cancelled"):
        assert_reads_as_before(client, FINISHED[name])


def test_pending_running_and_deferred_runs_finish(client):
    root = UNFINISHED["pending"]
    echoed = json.dumps(outputs(client, root))
    assert echoed == json.dumps([run.input for run in client.results(root)])
    assert r"nul \u0000, lone \ud800" in echoed
    assert outputs(client, UNFINISHED["running"]) == [[1, "before"], [2, "before"], [3, "after"]]
    assert outputs(client, UNFINISHED["deferred"]) == [1]


def test_a_pause_holds_and_an_idempotency_key_gives_its_fanout(client):
    assert [reason.code for reason in client.explain(UNFINISHED["paused"]).reasons] == ["paused"]
    again = client.map("upgrade.echo", [1], max_parallel=1, name="once", idempotency_key="once-1")
    assert again.fanout_id == UNFINISHED["paused"]
    client.resume(again.fanout_id)
    assert outputs(client, again.fanout_id) == [1]


def test_parked_runs_replay_with_their_steps_and_their_fanouts(client):
    def parent(*below):
        return {"planned": "before", "quick": True, "below": list(below)}

    root = UNFINISHED["parked"]
    assert outputs(client, root) == [
        parent(parent([1, "before"], [2, "before"]), parent([3, "before"]))
    ]
    assert [node.fanout_id for node in client.tree(root).fanouts] == [
        node["fanoutId"] for node in SEEN["reads"][root]["tree"]["fanouts"]
    ]


def test_a_parked_run_that_replays_with_other_tasks_fails(client):
    root = UNFINISHED["drifting"]
    assert client.wait(root, timeout=120).status == "failed"
    [run] = client.results(root)
    assert run.error_reason.startswith("replay_mismatch")
    assert "tasks[1]" in run.error_reason
    assert len(client.tree(root).fanouts) == 2


def test_a_delegated_run_takes_the_outcome_of_its_fanout(client):
    [pointer] = outputs(client, UNFINISHED["delegating"])
    assert outputs(client, pointer["delegatedFanoutId"]) == [[1, "before"], [2, "before"]]


def test_an_approval_that_was_given_still_holds(client):
    assert outputs(client, UNFINISHED["approved"]) == ["approved"]


def test_runs_wait_for_their_approvals(client, approver):
    root = UNFINISHED["gated"]
    assert [run.attempts for run in client.results(root)] == [0, 0]
    for asked in SEEN["reads"][root]["approvals"]["approvals"]:
        decision = "approve" if asked["proposal"]["input"] == "yes" else "reject"
        approver.approvals.decide(asked["approvalId"], decision, hash=asked["hash"])
    assert client.wait(root, timeout=120).status == "partial"
    assert [run.output for run in client.results(root)] == ["yes", None]


def test_an_execution_goes_on_after_its_approvals(client, approver):
    execution = UNFINISHED["gated_execution"]
    assert client.executions.get(execution).status == "waiting"
    for asked in SEEN["reads"][execution]["approvals"]["approvals"]:
        approver.approve(asked["approvalId"], hash=asked["hash"])
    done = client.executions.wait(execution, timeout=120)
    assert (done.status, done.output, done.cost_usd) == ("completed", 9, 0.25)


def test_a_failed_tree_is_retried(client):
    client.retry(root := FINISHED["failed_tree"])
    assert outputs(client, root) == [["before", 3], ["before", 43]]


def test_a_retry_redoes_what_came_after_the_join_that_it_reopens(client):
    client.retry(root := FINISHED["failed_reduce"])
    assert outputs(client, root) == [33]


def test_a_partial_execution_is_retried(client):
    client.executions.retry(execution := FINISHED["failed_execution"])
    done = client.executions.wait(execution, timeout=120)
    assert (done.status, done.output) == ("completed", 21)
