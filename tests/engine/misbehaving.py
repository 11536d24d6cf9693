"""Capabilities that do what user code should not."""

import asyncio
import contextlib
import contextvars
import ctypes
import faulthandler
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time

from fanout_apps.tenants.scope import NoTenant, current_tenant_id
from fanout_platform import capability
from tests.engine.journal import Journal


class Unprintable(Exception):
    def __str__(self):
        raise self


def cycle():
    (loop := []).append(loop)
    return loop


def deep(levels):
    value = 0
    for _ in range(levels):
        value = [value]
    return value


OUTPUTS = {
    "NaN": lambda: {"score": float("nan")},
    "bytes": lambda: b"raw",
    "cycle": cycle,
    "100 MB": lambda: "x" * 100_000_000,
    "deep": lambda: deep(101),
    "bottomless": lambda: deep(10_000),
}
ERRORS = {
    "SystemExit": SystemExit,
    "KeyboardInterrupt": KeyboardInterrupt,
    "CancelledError": asyncio.CancelledError,
    "GeneratorExit": GeneratorExit,
    "StopIteration": StopIteration,
    "Unprintable": Unprintable,
}


@capability("bad.output", retries=3)
async def bad_output(name):
    return OUTPUTS[name]()


@capability("bad.raise")
def raising(name):
    raise ERRORS[name]


@capability("bad.raise_async")
async def raising_async(name):
    raise ERRORS[name]


@capability("bad.exit_in_a_task")
async def exit_in_a_task(_):
    async def leave():
        sys.exit(3)

    await asyncio.create_task(leave())


@capability("bad.blocking_context")
async def blocking_context(_, ctx):
    ctx.progress("from the event loop")


@capability("bad.same_key")
def same_key(_, ctx):
    ctx.dispatch([])
    ctx.dispatch([])


@capability("bad.join")
def join_a_stranger(_, ctx):
    ctx.join(ctx.fanout_id)


left_behind = contextvars.ContextVar("left_behind", default=None)


def leaky(_, ctx):
    """Fails with whatever an earlier run left in its thread or task."""
    found = [left_behind.get()]
    left_behind.set(ctx.tenant)
    with contextlib.suppress(Exception):
        ctx.result("run_" + "0" * 32)
    with contextlib.suppress(NoTenant):
        found.append(current_tenant_id())
    raise RuntimeError(f"{ctx.tenant} found {found}")


capability("bad.leak")(leaky)


@capability("bad.leak_async")
async def leaky_async(value, ctx):
    leaky(value, ctx)


@capability("bad.block")
async def block(job):
    """Healthy, but nothing else on its event loop gets a turn. With `gil`, no thread does."""
    with Journal(job["journal"]).working():
        (ctypes.PyDLL(None).sleep if job["gil"] else time.sleep)(job["seconds"])


@capability("bad.crash", max_attempts=2)
async def crash(job):
    await asyncio.sleep(0.1)
    if job["how"] == "segfault":
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    os._exit(7)


@capability("bad.hang", timeout=0.5, max_attempts=2)
def hang(job):
    Journal(job["journal"]).note("hung")
    time.sleep(600)


@capability("bad.hang_the_loop", timeout=0.5, max_attempts=2)
async def hang_the_loop(job):
    hang(job)


@capability("bad.swallow", timeout=0.5, max_attempts=2)
async def swallow(job):
    """Ignores being cancelled: for good if `stubborn`, and else to claim a success."""
    Journal(job["journal"]).note("hung")
    while True:
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)
        if not job.get("stubborn"):
            return "all is well"


@capability("bad.die_after_dispatch")
def die_after_dispatch(tasks, ctx):
    started = ctx.dispatch(tasks)
    if ctx.attempt == 1:
        os._exit(1)
    return ctx.join(started.fanout_id).completed_children


@capability("bad.hang_in_a_program", timeout=0.5, max_attempts=1)
def hang_in_a_program(job):
    with subprocess.Popen(["sleep", "600"]) as program:
        Journal(job["journal"]).note("program", program.pid)


@capability("bad.hang_the_loop_in_a_program", timeout=0.5, max_attempts=1)
async def hang_the_loop_in_a_program(job):
    hang_in_a_program(job)


@capability("bad.leave_programs", max_attempts=1)
def leave_programs(job):
    """A program, one whose parent has gone, and a fork, which has all of the worker's files."""
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    fork.start()
    stray = subprocess.check_output("sleep 600 > /dev/null & echo $!", shell=True)
    for pid in (subprocess.Popen(["sleep", "600"]).pid, int(stray), fork.pid):
        Journal(job["journal"]).note("program", pid)
