"""How a process counts its slots, and the order in which it stops an attempt's code."""

import asyncio
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from types import SimpleNamespace

from fanout_apps.engine.runner import ownership, slots
from fanout_apps.engine.runner.attempt import Attempt
from tests.support.waiting import eventually


def test_a_thread_whose_program_is_killed_starts_no_other(monkeypatch):
    attempt, went_on = Attempt(1, 1, 0, "0", None, None, None, None, deadline=0), []

    def one_program_after_another():
        with subprocess.Popen(["sleep", "600"]) as program:
            ownership.note_program(program.pid)
            program.wait()
        went_on.append("to the next program")

    def work():
        with suppress(ownership.Interrupted):
            ownership.call_for(attempt, one_program_after_another)

    def kill_and_lose_the_processor(programs, kill_all=slots.kill_all):
        kill_all(programs)
        thread.join(30)

    async def stop_it():
        running = slots.Slots([0], Counter(), lambda: None)
        running.stopping[attempt] = time.monotonic() - slots.GRACE_SECONDS - 1
        running.enforce_stops()

    monkeypatch.setattr(slots, "kill_all", kill_and_lose_the_processor)
    (thread := threading.Thread(target=work, daemon=True)).start()
    eventually(lambda: sys._current_frames()[thread.ident].f_code.co_name == "_try_wait")
    asyncio.run(stop_it())
    assert (thread.is_alive(), went_on) == (False, [])


def test_a_lent_slot_is_free_once_whenever_its_attempt_is_released():
    lane = SimpleNamespace(tenant_id=1)

    async def free_at_each_step():
        held = slots.Slots([0] * 3, Counter({1: 3}), lambda: None)
        for run in range(3):
            held.active[run, 1] = Attempt(run, 1, 0, "0", None, None, lane, None, deadline=0)
            held.active[run, 1].executing, held.active[run, 1].reported = False, True
        held.release([(0, 1)])  # it was fenced before its outcome was sent
        held.note_leaving([(0, 1), (1, 1)])
        held.lend()
        before = held.free
        held.release([(0, 1), (1, 1)])
        return before, held.free, held.by_tenant[1]

    assert asyncio.run(free_at_each_step()) == (2, 2, 1)
