"""Capabilities that do their work in the ways that the engine must get right."""

import asyncio
import os
import time
from dataclasses import dataclass

from pydantic import BaseModel

from fanout_platform import LimitExceeded, Retry, capability
from tests.engine.journal import Journal


async def gated(job, ctx):
    """Works until the gate opens, or for `seconds`."""
    journal = Journal(job["journal"])
    until = time.monotonic() + job.get("seconds", 600)
    with journal.working():
        while not journal.gate.exists() and time.monotonic() < until:
            await asyncio.sleep(0.02)
        await asyncio.sleep(job.get("linger", 0))
    if "cost" in job:
        await ctx.ausage(input_tokens=10, cost_usd=job["cost"])
    return {"summary": f"attempt {ctx.attempt}"}


capability("gated")(gated)
capability("gated.once", max_attempts=1)(gated)
capability("gated.briefly", timeout=0.3, max_attempts=2)(gated)
capability("gated.alone", concurrency=1)(gated)
capability("gated.three", concurrency=3, limit_key="three")(gated)
capability("gated.three_too", limit_key="three")(gated)
capability("gated.rated", rate="4/s")(gated)


@capability("polite")
def polite(job, ctx):
    with Journal(job["journal"]).working():
        while not ctx.cancelled:
            time.sleep(0.02)
    return "too late"


@capability("flaky", retries=1)
def flaky(failures: int, ctx):
    if ctx.attempt <= failures:
        raise ConnectionError(f"try {ctx.attempt}")
    return "through"


@capability("deferring", limit_key="provider")
async def deferring(job, ctx):
    if ctx.attempt <= job["times"]:
        raise Retry(after=job["after"], hold=job.get("hold", False))
    return "through"


@capability("deferring.too", limit_key="provider")
async def same_provider(_):
    return "through"


@capability("stepping", retries=1)
def stepping(job, ctx):
    journal = Journal(job["journal"])
    values = [ctx.step(name, lambda: journal.note("step") or job["value"]) for name in "ab"]
    if not journal.gate.exists():
        raise ConnectionError
    return values


@capability("parent")
async def parent(job, ctx):
    started = await ctx.adispatch(job["tasks"])
    try:
        done = await ctx.ajoin(started.fanout_id)
    except Exception:
        return "a park was caught"
    if done.status != "completed":
        raise RuntimeError(f"its children are {done.status}")
    return [child.summary for child in done.children]


@capability("parent.alone", concurrency=1)
def recursive(levels: int, ctx):
    if levels:
        ctx.join(ctx.dispatch([{"capabilityName": "parent.alone", "input": levels - 1}]).fanout_id)


@capability("parent.of_two")
async def of_two(_, ctx):
    async def branch(key):
        started = await ctx.adispatch([{"capabilityName": "test.echo", "input": key}], key)
        return (await ctx.ajoin(started.fanout_id)).children[0].summary

    async with asyncio.TaskGroup() as group:
        branches = [group.create_task(branch(key)) for key in "ab"]
    return [each.result() for each in branches]


@dataclass
class Pointer:
    delegatedFanoutId: str


@capability("delegating")
async def delegating(job, ctx):
    Journal(job["journal"]).note("ran")
    pointer = Pointer((await ctx.adispatch(job["tasks"])).fanout_id)
    return pointer if job.get("as_model") else vars(pointer)


@capability("greedy")
async def greedy(_, ctx):
    """Asks for a hundred more of itself, and then for ever fewer."""
    for width in (100, 10, 1):
        try:
            await ctx.adispatch([{"capabilityName": "greedy", "input": None}] * width, str(width))
        except LimitExceeded as error:
            refusal = str(error)
        else:
            refusal = None
    return refusal


@capability("growing")
async def growing(job, ctx):
    Journal(job["journal"]).note("start")
    started = await ctx.adispatch([{"capabilityName": "growing", "input": job}] * 10)
    await ctx.ajoin(started.fanout_id)


@capability("curious")
def curious(_, ctx):
    ctx.progress("looking")
    [sibling] = ctx.siblings()
    facts = [ctx.run_id, ctx.fanout_id, ctx.tenant, ctx.attempt, ctx.depth]
    return [*facts, ctx.result(sibling.run_id).output]


class Order(BaseModel):
    item: str
    count: int = 1


@capability("typed")
def typed(order: Order) -> Order:
    return order.model_copy(update={"count": order.count + 1})


@capability("computing_sync")
def computing_sync(seconds: float):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return os.getpid()


@capability("computing")
async def computing(seconds: float):
    return computing_sync(seconds)
