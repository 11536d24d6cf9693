"""Logs, from a real worker to each of their readers. The tests share that worker."""

import asyncio
import json
import os
import re
import subprocess
import time

import psycopg
import pytest

from fanout_apps.fanouts.models import LogChunk, Run
from fanout_platform import AsyncClient, Client, admin
from fanout_platform.db.connections import connection_parameters
from fanout_platform.errors import Forbidden
from tests.cli.conftest import Command
from tests.logs import printing
from tests.support.factories import TenantFactory
from tests.support.fixtures import emptied_afterwards
from tests.support.processes import FANOUT, Processes, family, kill
from tests.support.stores import new_tenant
from tests.support.waiting import eventually

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c"
WAYS = {
    "print": "stdout",
    "stderr": "stderr",
    "info": "info",
    "warning": "warning",
    "thread": "stdout",
    "pool": "stdout",
    "buffer": "stdout",
    "last": "stdout",
}


@pytest.fixture(scope="module")
def database(django_db_setup, django_db_blocker, store):
    yield from emptied_afterwards(django_db_blocker)


@pytest.fixture(scope="module")
def processes(database, store, tmp_path_factory):
    started = Processes(tmp_path_factory.mktemp("logs"), dict(os.environ), store)
    yield started
    started.close()


@pytest.fixture(scope="module", autouse=True)
def worker(processes):
    return processes.worker(printing.__file__, SHOP_API_KEY=SECRET)


@pytest.fixture
def tenant(database, store):
    return new_tenant(store)


def start(client, name, value=None):
    return next(client.results(client.map(name, [value]).fanout_id))


def finish(client, name, value=None):
    return next(client.results(client.map(name, [value], wait_seconds=120).fanout_id))


def said(client, run):
    return [(line.level, line.text) for line in client.logs(run.run_id)]


def texts(client, run):
    return [line.text for line in client.logs(run.run_id)]


@pytest.mark.both_stores
def test_a_hundred_runs_at_once_have_each_their_own_lines(client, worker):
    names = ("print.blocking", "print.awaiting")
    tasks = [{"capabilityName": names[n % 2], "input": f"<{n}>"} for n in range(100)]
    done = client.dispatch(tasks, wait_seconds=120)
    output = worker.log.read_text()
    for run in client.results(done.fanout_id):
        assert said(client, run) == [(level, f"{run.input} {way}") for way, level in WAYS.items()]
        assert run.output == f"{run.input} redirected\n"
        assert output.count(run.input) == len(WAYS) - 1  # `info` is below the worker's level


def test_a_run_that_prints_nothing_stores_nothing(client, tenant):
    assert client.logs(finish(client, "print.stepping", 1).run_id).wire() == {"lines": []}
    assert not LogChunk.all_tenants.filter(tenant=tenant).exists()


def test_records_are_kept_once_whatever_their_handlers_and_never_fanouts_own(client, worker):
    run = finish(client, "print.handlers")
    assert said(client, run) == [("error", "through its own handlers"), ("debug", "chatty")]
    assert worker.log.read_text().count("through its own handlers") == 2


def test_redirects_and_file_numbers_work_as_in_a_script(client, worker):
    run = finish(client, "print.redirecting")
    assert run.output == ["to all\n", "to all\n", 1, True]
    assert said(client, run) == [("stdout", "to all"), ("stderr", "moved")]
    assert "from a program" in worker.log.read_text()


def test_a_thread_that_outlives_its_attempt_adds_nothing(client, tenant, tmp_path):
    run = finish(client, "print.lingering", str(gate := tmp_path / "gate"))
    gate.touch()
    eventually(lambda: not gate.exists())
    time.sleep(0.4)
    assert texts(client, run) == []


def test_a_shared_helper_brings_no_other_tenants_text_and_awaited_ones_are_heard(client, tmp_path):
    host = start(client, "print.sharing", {"text": "ours", "gate": str(tmp_path / "gate")})
    eventually(lambda: "at the gate" in texts(client, host))
    guest = Client.local(TenantFactory().name)
    assert finish(guest, "print.sharing", {"text": "theirs", "gate": None}).status == "completed"
    for name in ("print.blocking", "print.awaiting"):
        lines = said(guest, finish(guest, name, "<>"))
        assert lines == [(level, f"<> {way}") for way, level in WAYS.items()]
    ways = ["gather", "nested", "wait", "group", "executor", "own loop"]
    assert texts(guest, finish(guest, "print.waiting")) == ways
    (tmp_path / "gate").touch()
    client.wait(host.fanout_id, timeout=60)
    *lines, notice = texts(client, host)
    assert (lines, client.result(host.run_id).output) == (["ours"] * 7 + ["at the gate"], "")
    assert "was not waiting for" in notice


@pytest.mark.both_stores
def test_odd_characters_and_a_huge_line(client):
    run = finish(client, "print.texts", ["a\0b\ud800\r", "\n\r1%\r2%\n\n", "é" * 100_000, "!\n"])
    *short, first, notice, last, end = texts(client, run)
    assert short == ["a\\x00b\\ud800", "1%", "2%", ""]
    assert set(first + last) == {"é"}
    assert end.endswith("é!")
    left_out = int(re.sub(r"\D", "", notice))
    kept = len((first + last + end).encode())
    assert 65_000 < kept <= 65_536
    assert abs(kept + left_out - 200_001) < 5


def test_each_failed_attempt_ends_with_its_traceback(client):
    lines = client.logs(finish(client, "print.failing", SECRET).run_id).lines
    for attempt in (1, 2):
        own = [(line.level, line.text) for line in lines if line.attempt == attempt]
        assert own[:2] == [
            ("stdout", f"try {attempt}"),
            ("error", "Traceback (most recent call last):"),
        ]
        assert own[-1] == ("error", "ValueError: ***")
    assert lines == sorted(lines, key=lambda line: line.attempt)


@pytest.mark.both_stores
def test_half_a_secret_is_not_stored_while_the_rest_is_to_come(client, tmp_path):
    run = start(client, "print.halves", str(tmp_path / "gate"))
    assert eventually(lambda: texts(client, run)) == ["the key is ***"]
    (tmp_path / "gate").touch()
    client.wait(run.fanout_id, timeout=60)
    assert texts(client, run) == ["the key is *** and no other"]


def test_an_attempt_that_times_out_has_its_last_line(client):
    run = finish(client, "print.slow")
    assert texts(client, run) == ["just before", "The attempt ended: it timed out after 0.3 s"]


@pytest.mark.both_stores
def test_a_cancelled_attempt_keeps_what_it_prints_as_it_stops(client):
    run = start(client, "print.hanging")
    eventually(lambda: texts(client, run) == ["begun"])
    client.cancel(run.fanout_id)
    eventually(lambda: texts(client, run) == ["begun and stopped"])


def test_a_run_is_not_seen_to_end_before_its_lines_are_stored(client):
    with psycopg.connect(**connection_parameters()) as other, other.transaction():
        other.execute("LOCK fanout_log IN SHARE MODE")
        run = start(client, "print.texts", ["held up"])
        assert finish(client, "print.stepping", 3).output == 3
        assert not client.aggregate(run.fanout_id, wait_seconds=0.2).finished
    client.wait(run.fanout_id, timeout=60)
    assert texts(client, run) == ["held up"]


def test_printing_without_end_takes_bounded_room_and_can_be_stopped(client, tenant, worker):
    [process] = worker.children()
    run = start(client, "print.endless")
    eventually(lambda: "notice" in dict(said(client, run)))
    assert finish(client, "print.stepping", 20).output == 20
    assert finish(client, "print.forking", 10).status == "completed"
    other = start(client, "print.endless_records")
    eventually(lambda: texts(client, other))
    for each in (run, other):
        client.cancel(each.fanout_id)
    eventually(lambda: not Run.all_tenants.filter(stopping=True).exists())
    assert worker.children() == [process]
    stored = LogChunk.all_tenants.filter(tenant=tenant).values_list("pieces", flat=True)
    assert sum(map(len, stored)) < 400_000
    lines = texts(client, run)
    assert lines[0] == f"0 {'x' * 20}"
    assert sum("left out" in line for line in lines) == 1


def test_keys_and_the_command(client, tenant, processes, tmp_path):
    url = processes.server().url
    local = Command(tmp_path)
    key = local("keys", "create", tenant.name, "--role", "reader", "--logs").stdout.strip()
    plain = Client(url, admin.create_key(tenant.name, "dispatcher").key)
    assert [each.logs for each in admin.list_keys(tenant.name)] == [True, False]
    run = start(client, "print.stepwise", str(tmp_path / "gate"))
    with pytest.raises(Forbidden, match="--logs"):
        plain.logs(run.run_id)

    environment = os.environ | {"FANOUT_URL": url, "FANOUT_API_KEY": key}
    words = [FANOUT, "logs", run.run_id, "--follow"]
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, text=True) as follower:
        first = follower.stdout.readline()
        (tmp_path / "gate").touch()
        lines = [first, *follower.stdout]
    assert follower.returncode == 0
    assert re.fullmatch(r"[-\d]+ [:\d]+Z  #1  stdout   one\n", first)
    shown = [line[35:-1] for line in lines]
    assert shown[1:3] == ["two", r"\x1b[2J\u202e\u200f  three"]
    assert shown.count("ValueError: four") == 1

    async def read():
        async with AsyncClient(url, key) as reader:
            return await reader.logs(run.run_id), await reader.events(run.fanout_id)

    logs, events = asyncio.run(read())
    assert logs == client.logs(run.run_id)
    assert len(logs.lines) == len(lines)
    long = finish(client, "print.texts", ["a line\n" * 3000])  # it is read off the shared threads
    assert texts(Client(url, key), long) == ["a line"] * 3000
    assert "Traceback" in json.dumps(events.wire())
    assert "Traceback" not in json.dumps(plain.events(run.fanout_id).wire())


def test_lines_are_stored_while_the_loop_is_blocked_and_survive_a_kill(client, worker):
    run = start(client, "print.frozen")
    eventually(lambda: texts(client, run) == ["before the block", "no newline"])
    kill(family(worker)[1:])
    client.wait(run.fanout_id, timeout=60)
    assert texts(client, run) == [
        "before the block",
        "no newline",
        "The attempt ended: its worker process was killed by SIGKILL",
    ]
