"""Capabilities that use a project's models in the ways that hold connections."""

import asyncio
import time

from archive.models import Receipt
from shop.models import Line

from fanout_platform import capability


def count_both():
    return Line.objects.count() + Receipt.objects.count()


@capability("holding.slow")
def slow(seconds: float):
    count_both()
    time.sleep(seconds)


@capability("holding.thread")
async def thread(_):
    return await asyncio.to_thread(count_both)


@capability("holding.shared")
async def shared(seconds: float):
    await Line.objects.acount()
    await Receipt.objects.acount()
    await asyncio.sleep(seconds)
