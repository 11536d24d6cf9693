"""Which entries share a batch of the journal."""

import asyncio
import time
from concurrent.futures import Future
from types import SimpleNamespace

from fanout_apps.engine import journal
from fanout_apps.engine.journal import Journal, Waiter

ATTEMPT = SimpleNamespace(cancelled=False)


def sizes(items):
    return [len(items)] * len(items)


def test_tasks_that_are_ready_together_share_a_batch(monkeypatch):
    monkeypatch.setattr(journal, "LONGEST_TURN_SECONDS", 30)
    writer = Journal(None)

    async def write():
        time.sleep(0.002)  # the writer's thread gets its chance
        future = asyncio.get_running_loop().create_future()
        writer.add(sizes, Waiter(ATTEMPT, None, future))
        return await future

    async def write_all():
        return await asyncio.gather(*(write() for _ in range(20)))

    assert asyncio.run(write_all()) == [20] * 20


def test_a_loop_that_is_blocked_or_closed_holds_up_nobody():
    writer, blocked, closed = Journal(None), asyncio.new_event_loop(), asyncio.new_event_loop()
    closed.close()
    for loop in (blocked, closed):
        writer.add(sizes, Waiter(ATTEMPT, None, loop.create_future()))
        writer.add(sizes, Waiter(ATTEMPT, None, answer := Future()))
        assert answer.result(10) in (1, 2)
    blocked.close()
