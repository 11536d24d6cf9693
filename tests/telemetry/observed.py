"""Capabilities whose effect on each figure is known."""

import asyncio
import logging

from fanout_platform import LimitExceeded, capability

OUTPUT_BYTES = 10_000


@capability("seen.report")
async def report(_):
    return {"summary": "fine", "text": "x" * (OUTPUT_BYTES - len('{"summary":"fine","text":""}'))}


@capability("seen.hang_once")
async def hang_once(_, ctx):
    if ctx.attempt == 1:
        await asyncio.sleep(600)


@capability("seen.busybody")
async def busybody(_, ctx):
    for sibling in await ctx.asiblings():
        await ctx.aresult(sibling.run_id)
    await ctx.ausage(input_tokens=100, output_tokens=10, cost_usd=0.25)


@capability("seen.dive")
async def dive(_, ctx):
    """Nest until the limit on depth refuses."""
    try:
        started = await ctx.adispatch([{"capabilityName": "seen.dive", "input": None}])
    except LimitExceeded:
        return
    await ctx.ajoin(started.fanout_id)


@capability("seen.raise")
async def complain(secret):
    raise ValueError(secret)


@capability("seen.talk")
def talk(_):
    logging.getLogger("theirs").warning("hello from a run")
