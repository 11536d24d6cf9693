"""The capabilities of a chaos run. Each notes what it really did in its job's journal.

A task is named by its path, as in `7-12/5/3`: seed 7, job 12, child 5, grandchild 3.
"""

import asyncio
import hashlib
import os
import random
import secrets

from fanout_platform import Context, Retry, capability

UNSPENDABLE = 1000  # so that no fault is an excuse for a failure
NESTED_WIDTH = 12


def tasks_under(path, width=NESTED_WIDTH):
    """The same path always gives the same tasks, so the checker knows what was asked for."""
    special = [
        ["parent"] * 2 + ["slow"] * 4 + ["once", "broken", "deferring"],
        ["parent", "slow", "once", "broken"],
        [],
    ][path.count("/")]
    chance = random.Random(path)
    kinds = special + chance.choices(["quick", "threaded"], [9, 1], k=width - len(special))
    chance.shuffle(kinds)
    return [
        {"capabilityName": f"chaos.{kind}", "input": f"{path}/{index}"}
        for index, kind in enumerate(kinds)
    ]


def digest(children):
    """Of whole records or of an aggregate's children, since an output is its own summary."""
    told = [
        (each.run_id, each.status, each.error_reason or getattr(each, "summary", each.output))
        for each in children
    ]
    return hashlib.sha256(repr(told).encode()).hexdigest()[:16]


class Notes:
    """Appends straight to a file, so that a line outlives its process and the database."""

    def __init__(self, path, ctx):
        self.file = f"{os.environ['CHAOS_JOURNALS']}/{path.partition('/')[0]}"
        self.nonce = secrets.token_hex(8)
        self.subject = f"{path} {ctx.run_id} {ctx.attempt}"
        self.write("started", self.nonce)

    def write(self, what, value):
        descriptor = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"\n{self.subject} {what} {value} .".encode())
        os.close(descriptor)
        return value

    def outcome(self):
        return self.write("gave", self.nonce)


@capability("chaos.quick", max_attempts=UNSPENDABLE)
async def quick(path: str, ctx: Context):
    return Notes(path, ctx).outcome()


@capability("chaos.threaded", max_attempts=UNSPENDABLE)
def threaded(path: str, ctx: Context):
    return Notes(path, ctx).outcome()


@capability("chaos.slow", max_attempts=UNSPENDABLE)
async def slow(path: str, ctx: Context):
    notes = Notes(path, ctx)
    await asyncio.sleep(random.Random(path).uniform(0.5, 2))
    return notes.outcome()


@capability("chaos.once", max_attempts=1, concurrency=20)
async def once(path: str, ctx: Context):
    notes = Notes(path, ctx)
    await asyncio.sleep(0.3)
    return notes.outcome()


@capability("chaos.broken", max_attempts=UNSPENDABLE)
async def broken(path: str, ctx: Context):
    raise ValueError(Notes(path, ctx).outcome())


@capability("chaos.deferring", max_attempts=UNSPENDABLE)
async def deferring(path: str, ctx: Context):
    notes = Notes(path, ctx)
    if ctx.attempt == 1:
        raise Retry(after=0.2)
    return notes.outcome()


@capability("chaos.parent", max_attempts=UNSPENDABLE)
def parent(path: str, ctx: Context):
    notes = Notes(path, ctx)
    notes.write("stepped", ctx.step("choice", lambda: notes.nonce))
    nested = notes.write("dispatched", ctx.dispatch(tasks_under(path)).fanout_id)
    notes.write("joined", digest(ctx.join(nested).children))
    return notes.outcome()
