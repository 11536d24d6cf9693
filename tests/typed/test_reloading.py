"""`--reload`, through one worker's life."""

import os
import signal

import psutil
import pytest

from tests.agents.conftest import workload_writer
from tests.support.processes import FANOUT, is_gone
from tests.support.waiting import eventually

MAIN = """
import os, pathlib, time
from fanout_platform import capability
import helper

@capability("edit.word")
def word(_):
    return helper.WORD

@capability("edit.held", max_attempts=1)
def held(path: str):
    pathlib.Path("written.py").write_text(path)
    while not os.path.exists(path):
        time.sleep(0.02)
    return helper.WORD

@capability("edit.fail")
def fail(_):
    raise KeyError("the whole message")
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def test_edits_take_effect_and_nothing_is_lost(processes, client, folder):
    def save(name, text):
        """All saves fall in one second, as far as cached bytecode can tell."""
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))

    def word():
        return client.map("edit.word", [None]).outputs[0]

    def said(text, times=1):
        eventually(lambda: worker.log.read_text().count(text) >= times, timeout=60)

    save("main.py", MAIN)
    save("helper.py", "WORD = (")
    processes.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    worker = processes.start(
        FANOUT, "worker", "--reload", "--processes=1", "--capabilities=main.py"
    )
    said("Waiting for an edit.")
    save("helper.py", "WORD = 'one'")
    said("is ready")

    # A run is in progress at the edit, and the file that it writes is no edit.
    held = client.map("edit.held", [str(folder / "go")] * 2, max_parallel=1)
    eventually((folder / "written.py").exists)
    client.wait(client.map("edit.fail", [None]))
    said("KeyError: 'the whole message'")
    save("helper.py", "WORD = 'two'")
    save("helper.py", "WORD = 'new'")
    eventually(lambda: word() == "new", timeout=60)
    assert "written.py has changed" not in worker.log.read_text()
    (folder / "go").touch()
    assert held.outputs == ["one", "new"]

    # The old code serves while the new lacks a file, which then comes in a new folder.
    save("helper.py", "from words.latest import WORD")
    said("while the earlier code serves")
    said('helper.py", line 1, in <module>')
    assert word() == "new"
    (folder / "words").mkdir()
    save("words/latest.py", "WORD = 'latest'")
    eventually(lambda: word() == "latest", timeout=60)

    family = psutil.Process(worker.pid).children(recursive=True)
    worker.send_signal(signal.SIGINT)
    assert worker.wait(60) == 0
    eventually(lambda: all(map(is_gone, family)))


def test_a_workloads_missing_file_is_named_and_then_picked_up(processes, folder):
    workloads = workload_writer(folder)("audit", {"one": {"output_schema": "../one.json"}})
    worker = processes.start(
        FANOUT, "worker", "--reload", "--processes=1", FANOUT_WORKLOADS=workloads / "audit"
    )
    eventually(lambda: "Waiting for an edit" in worker.log.read_text(), timeout=60)
    said = worker.log.read_text()
    (workloads / "audit/one.json").write_text('{"type": "object"}')
    eventually(lambda: "one.json has changed" in worker.log.read_text(), timeout=60)
    assert said.startswith("error: specialists/one.tmpl: "), said
