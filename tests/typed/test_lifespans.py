"""`@lifespan` in a harness and in worker processes."""

import asyncio
import signal
import threading
from contextlib import contextmanager

import pytest

from fanout_platform import FanoutError, lifespan
from fanout_platform.sdk import lifespans
from fanout_platform.testing import Harness
from tests.support.processes import FANOUT
from tests.support.waiting import eventually
from tests.typed import work

SERVED = """
import asyncio, os, time
from fanout_platform import capability, lifespan

def note(word):
    with open(os.environ["NOTES"], "a") as file:
        print(word, os.getpid(), file=file)

@lifespan
def first():
    note("entering")
    exec(os.environ.get("AT_START", ""))
    yield
    note("left-first")

@lifespan
async def second():
    async with asyncio.TaskGroup():
        yield {"pid": os.getpid(), "loop": asyncio.get_running_loop()}
    note("left-second")

@capability("state.sync")
def sync(seconds: float, ctx):
    note("running")
    time.sleep(seconds)
    note("ran")
    return ctx.state["pid"]

@capability("state.async")
async def on_loop(_, ctx):
    return ctx.state["loop"] is asyncio.get_running_loop()
"""


@pytest.fixture(autouse=True)
def own_lifespans(monkeypatch):
    monkeypatch.setattr(lifespans, "declared", {})


def state(ctx):
    return ctx.state


def read_state(**options):
    return Harness(stubs={"state": state}, **options).call("state")


def test_they_are_entered_once_for_a_call_and_left_in_reverse():
    seen = []

    @lifespan
    @contextmanager
    def quiet():
        seen.append(threading.get_ident())
        yield
        seen.append(threading.get_ident())

    @lifespan
    async def pool():
        yield "pool"
        seen.append("pool left")

    assert Harness(stubs={"state": state}).map("state", [1, 2]).outputs == ["pool"] * 2
    assert seen == [seen[0], "pool left", seen[0]]
    assert (read_state(state="given"), len(seen)) == ("given", 3)


def test_the_nearest_one_gives_the_state():
    def declare(name, module):
        def value():
            yield name

        value.__qualname__, value.__module__ = name, module
        lifespan(value)

    with pytest.raises(FanoutError, match="no_lifespan"):
        read_state()
    declare("far", "json")
    assert read_state() == "far"
    declare("beside", work.__name__)
    assert read_state() == "beside"
    declare("also", work.__name__)
    with pytest.raises(FanoutError, match=r"ambiguous_lifespan.*beside in .*also in"):
        read_state()
    declare("own", __name__)
    assert read_state() == "own"


def test_one_that_hangs_is_given_up_on_and_those_before_it_are_left():
    left = []

    @lifespan
    def first():
        yield
        left.append(True)

    @lifespan(timeout=0.01)
    async def stuck():
        yield await asyncio.Event().wait()

    with pytest.raises(FanoutError, match=r"lifespan .*stuck in .*took over 0.01 s"):
        read_state()
    assert left


@pytest.fixture
def served(processes, tmp_path):
    (source := tmp_path / "served.py").write_text(SERVED)
    (notes := tmp_path / "notes").touch()
    processes.environment["NOTES"] = str(notes)
    return source, lambda: notes.read_text().split()[::2]


@pytest.mark.both_stores
def test_a_process_enters_them_once_and_leaves_them_after_its_drain(processes, served, client):
    source, notes = served
    supervisor = processes.worker(source)
    [process] = supervisor.children()
    assert client.map("state.async", [1, 2]).outputs == [True, True]
    last = client.map("state.sync", [0.5])
    eventually(lambda: "running" in notes())
    supervisor.send_signal(signal.SIGTERM)
    assert (last.outputs, supervisor.wait(60)) == ([process.pid], 0)
    assert notes() == ["entering", "running", "ran", "left-second", "left-first"]


def test_one_that_raises_stops_the_worker_before_it_offers_anything(processes, served, client):
    command = [FANOUT, "worker", "--processes", 1, "--capabilities", served[0]]
    worker = processes.start(*command, AT_START="raise OSError('no pool')")
    assert worker.wait(60) == 2
    said = worker.log.read_text()
    assert all(part in said for part in ("lifespan first in", "OSError: no pool", "Traceback"))
    assert not client.capabilities().capabilities


def test_a_worker_can_be_stopped_while_one_hangs(processes, served):
    source, notes = served
    command = [FANOUT, "worker", "--processes", 1, "--capabilities", source]
    worker = processes.start(*command, AT_START="time.sleep(999)", FANOUT_DRAIN_SECONDS=999)
    eventually(notes, timeout=60)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
