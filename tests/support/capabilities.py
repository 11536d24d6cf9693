"""Capabilities that many tests share."""

import asyncio
import time

from fanout_platform import capability


@capability("test.echo")
async def echo(value):
    """Return the input."""
    return value


@capability("test.sync_echo")
def sync_echo(value):
    return value


@capability("test.double")
async def double(number: int):
    return {"summary": f"twice {number}", "value": number * 2}


@capability("test.sleep")
async def sleep(seconds: float):
    await asyncio.sleep(seconds)
    return {"summary": "slept"}


@capability("test.sync_sleep")
def sync_sleep(seconds: float):
    time.sleep(seconds)
    return {"summary": "slept"}


@capability("test.fail")
async def fail(message: str):
    raise RuntimeError(message)


@capability("test.split")
async def split(widths: list[int], ctx):
    """Count the leaves of a tree with these widths."""
    if not widths:
        return {"summary": "1"}
    task = {"capabilityName": "test.split", "input": widths[1:]}
    started = await ctx.adispatch([task] * widths[0])
    done = await ctx.ajoin(started.fanout_id)
    return {"summary": str(sum(int(child.summary) for child in done.children))}
