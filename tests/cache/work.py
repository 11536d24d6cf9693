"""Cached capabilities. Each notes its calls in the file that its input names."""

import asyncio
import hashlib
import os
from pathlib import Path

from pydantic import BaseModel

from fanout_platform import Fail, capability
from tests.engine.journal import Journal


def note(job):
    """Gives how many calls there have been, with this one."""
    journal = Journal(job["journal"])
    journal.note("call", job.get("n", "-"))
    return len(journal.noted("call"))


def below(job, name, **changes):
    return {"capabilityName": name, "input": job | changes}


@capability("cached.paid", cache="7d")
async def paid(job, ctx):
    note(job)
    await ctx.ausage(cost_usd=0.25)
    return {"summary": f"got {job.get('n')!r}", "nonce": os.urandom(8).hex()}


@capability("cached.scarce", cache="7d", rate="1/h", concurrency=1, token_rate="10/m")
def scarce(job):
    return note(job)


@capability("cached.gated", cache="7d")
async def gated(job):
    calls = note(job)
    while not Journal(job["journal"]).gate.exists():
        await asyncio.sleep(0.01)
    return calls


@capability("cached.flaky", cache="7d")
def flaky(job):
    if (calls := note(job)) <= job["failures"]:
        raise Fail("not yet")
    return calls


@capability("cached.parent", cache="7d")
def parent(job, ctx):
    ctx.step("note", lambda: note(job))
    tasks = [below(job, job["child"], n=n) for n in range(2)]
    started = ctx.dispatch(tasks, fresh=job.get("fresh", False))
    if job.get("delegates"):
        return {"delegatedFanoutId": started.fanout_id}
    return ctx.join(started.fanout_id).completed_children


@capability("plain.parent")
def plain_parent(job, ctx):
    started = ctx.dispatch([below(job, "cached.paid", n=n) for n in range(2)])
    return ctx.join(started.fanout_id).cached_children


@capability("cached.circle", cache="7d")
def circle(job, ctx):
    """With `size` 1 it dispatches its own task, and with 2 one that dispatches it in turn."""
    if ctx.depth == 2:
        return "bottom"
    other = below(job, "cached.circle", n=(job["n"] + 1) % job["size"])
    return "above " + ctx.join(ctx.dispatch([other]).fanout_id).children[0].summary


@capability("cached.asking", cache="7d")
def asking(job, ctx):
    return ctx.receive("answer")


@capability("cached.stage", cache="7d")
def stage(job, ctx):
    return ctx.previous().children[0].summary


class File(BaseModel):
    path: Path
    journal: str
    edit: str | None = None


@capability(
    "cached.file", cache="7d", cache_key=lambda f: hashlib.sha256(f.path.read_bytes()).digest()
)
def read(file: File):
    note({"journal": file.journal})
    if file.edit:
        file.path.write_text(file.edit)
    return file.path.read_text()
