"""Capabilities for a remote worker, beside those of tests/engine."""

import asyncio

from pydantic import BaseModel

from fanout_platform import Retry, capability
from fanout_platform.sdk.entries import BudgetLeft


class Verdict(BaseModel):
    words: int


@capability("own.paced", token_rate="1000/h")
async def paced(text: str, ctx) -> Verdict:
    await ctx.ausage(input_tokens=900)
    return Verdict(words=len(text.split()))


@capability("own.thrifty")
async def thrifty(_, ctx):
    await ctx.ausage(cost_usd=0.25)
    return await ctx.backend.aappend(BudgetLeft())


@capability("own.later")
def later(_, ctx):
    return [child.summary for child in ctx.previous().children]


@capability("own.hoarder")
async def hoarder(_, ctx):
    """Its replay asks for more at once than one reply holds."""
    steps = (ctx.astep(str(n), lambda n=n: str(n) * 6_000_000) for n in range(5))
    values = await asyncio.gather(*steps)
    if ctx.attempt == 1:
        raise Retry(after=0)
    return [value[-1] for value in values]


@capability("own.unfit")
def unfit(_, ctx):
    ctx.dispatch([{"capabilityName": "test.echo", "input": {"when": object()}}])
