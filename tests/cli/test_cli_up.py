"""Whole installations, each in a home of its own."""

import json
import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest

from fanout_platform.local.postgres import EmbeddedPostgres
from tests.support.fixtures import CAPABILITIES
from tests.support.processes import FANOUT, Processes, free_port, kill
from tests.support.waiting import eventually

ECHO = json.dumps({"capabilityName": "test.echo", "input": "hello"})


def running_in(folder):
    """The processes that work under this folder: the commands run there, and their servers."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) and process != psutil.Process():
                found.append(process)
    return found


@pytest.fixture
def home(tmp_path, fanout):
    home = tmp_path / "home"
    fanout.environment["FANOUT_HOME"] = str(home)
    yield home
    EmbeddedPostgres(home).stop(immediate=True)


@pytest.fixture
def up(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = Processes(tmp_path, os.environ | {"FANOUT_HOME": str(home)})

    def start(*more):
        options = ["--port", free_port(), "--processes", 1, "--capabilities", CAPABILITIES]
        process = started.start(FANOUT, "up", *options, *more)

        def ready():
            assert process.poll() is None, process.log.read_text()
            return "Fanout is ready" in process.log.read_text()

        eventually(ready, timeout=150)
        return process

    yield start
    started.close()


@pytest.mark.timeout(400)
def test_up_sets_up_heals_and_leaves_nothing(fanout, home, up, tmp_path):
    first = up()
    kept = {name: (home / name).read_text() for name in ("api-key", "operator-password")}
    assert kept["operator-password"].strip() in first.log.read_text()
    assert {(home / name).stat().st_mode & 0o777 for name in ("url", *kept)} == {0o600}
    assert "hello" in fanout("dispatch", ECHO, "--wait").stdout
    assert "already runs" in fanout.refuses("up", "--port", free_port())

    kill(first.children())
    EmbeddedPostgres(home).stop(immediate=True)
    eventually(lambda: first.log.read_text().count("Serving on") == 2, timeout=100)
    assert "hello" in fanout("dispatch", ECHO, "--wait").stdout
    first.send_signal(signal.SIGINT)
    assert first.wait(100) == 0
    assert running_in(tmp_path) == []

    second = up()
    assert {name: (home / name).read_text() for name in kept} == kept
    assert kept["operator-password"].strip() not in second.log.read_text()
    assert len(fanout.json("list")["fanouts"]) == 2
    parts = set(second.children(recursive=True))
    assert parts & set(running_in(tmp_path))
    second.kill()
    eventually(lambda: not parts & set(running_in(tmp_path)), timeout=100)
    assert fanout.json("down") == {"stopped": ["Postgres"]}
    assert running_in(tmp_path) == []


def test_down_stops_up(fanout, up, tmp_path):
    process = up("--reload")
    assert fanout.json("down") == {"stopped": ["fanout up"]}
    assert process.wait(30) == 0
    assert running_in(tmp_path) == []


def test_a_taken_port_is_one_line_and_starts_nothing(fanout, home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in fanout.refuses("up", "--port", taken.getsockname()[1])
    assert not (home / "postgres").exists()


def test_capabilities_that_cannot_load_stop_it(fanout, home, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_library")
    done = fanout("up", "--port", free_port(), "--capabilities", "broken.py", code=2)
    assert "no_such_library" in done.stderr
    assert running_in(tmp_path) == []


def test_the_demo_survives_its_kill_and_leaves_nothing(fanout, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    theirs = {"FANOUT_DATABASE_URL": "not to be used", "FANOUT_HOME": str(scratch / "theirs")}
    said = fanout("demo", TMPDIR=str(scratch), **theirs).stdout
    assert "with SIGKILL" in said
    assert "100 of 100 succeeded" in said
    outputs, aggregate, saved = (
        int(line.split(" bytes")[0].split()[-1].replace(",", ""))
        for line in said.splitlines()
        if " bytes " in line
    )
    assert saved == outputs - aggregate > 0.8 * outputs
    assert list(scratch.iterdir()) == running_in(tmp_path) == []
