"""Keeping the user's lifespans entered for as long as a worker process serves."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from fanout_apps.engine.heartbeat import TICK_SECONDS, Heartbeat
from fanout_apps.engine.runner.loop import Loop, ReleasingThreads
from fanout_platform.errors import FanoutError
from fanout_platform.sdk import lifespans
from fanout_platform.sdk.outcomes import traceback_of

logger = logging.getLogger(__name__)


@contextmanager
def lifespans_entered(loop: Loop, heartbeat: Heartbeat) -> Iterator[None]:
    """One task enters and leaves them, as task groups and other cancel scopes require."""
    if not lifespans.declared:
        yield
        return
    entered, over = loop.create_future(), asyncio.Event()

    async def hold() -> None:
        try:
            async with lifespans.of_this_process.entered(ReleasingThreads):
                entered.set_result(None)
                await over.wait()
        except Exception as error:
            if not entered.done():
                raise
            logger.error("A lifespan failed.\n%s", traceback_of(error))
        finally:
            # A task group in a lifespan can end it early. The process then makes way for another.
            heartbeat.retiring |= entered.done()

    def wait(seconds: float, *others: asyncio.Future[None]) -> None:
        first = asyncio.wait([holder, *others], timeout=seconds, return_when="FIRST_COMPLETED")
        loop.run_until_complete(first)

    holder = loop.create_task(hold())
    try:
        while not (entered.done() or holder.done() or heartbeat.is_leaving):
            wait(TICK_SECONDS, entered)
        if holder.done():
            holder.result()
        if not entered.done():
            holder.cancel()
            raise FanoutError("worker_stopped", "A worker was stopped while it entered a lifespan.")
        yield
    finally:
        heartbeat.retiring |= entered.done()  # after an error, its loops would go on claiming
        over.set()
        wait(settings.FANOUT_DRAIN_SECONDS)
        if not holder.done():
            logger.warning("A lifespan did not end within FANOUT_DRAIN_SECONDS, and is given up on")
