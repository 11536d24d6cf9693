"""Capabilities for a remote worker, beside those of tests/engine."""

from pydantic import BaseModel

from fanout_platform import capability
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


@capability("own.unfit")
def unfit(_, ctx):
    ctx.dispatch([{"capabilityName": "test.echo", "input": {"when": object()}}])
