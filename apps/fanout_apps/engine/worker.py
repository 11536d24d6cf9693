"""A worker process, from its fork to its exit."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from importlib import import_module
from typing import NoReturn

from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES
from fanout_apps.engine.heartbeat import TICK_SECONDS, Heartbeat, Stage
from fanout_apps.engine.runner.lifespans import lifespans_entered
from fanout_apps.engine.runner.loop import Loop, release_shared_connections
from fanout_apps.engine.runner.ownership import track_programs
from fanout_apps.engine.runner.subprocesses import (
    clean_forks,
    descendants_of,
    kill_all,
    lead_a_group,
)
from fanout_apps.engine.runner.watchdog import Watchdog
from fanout_apps.engine.scheduler.claimer import Claimer
from fanout_apps.engine.scheduler.settler import settle_forever
from fanout_apps.engine.store import Store
from fanout_apps.fanouts import traffic
from fanout_platform.bootstrap import BEFORE_SERVING, start_background
from fanout_platform.data.summaries import clip_bytes
from fanout_platform.db.base import DatabaseWrapper
from fanout_platform.db.connections import pool_the_projects_connections
from fanout_platform.errors import FanoutError
from fanout_platform.observability import capture, logs, tracing
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.sdk.loading import (
    load_capabilities,
    loading,
    modules_of_django_apps,
    with_traceback,
)

logger = logging.getLogger(__name__)

PR_SET_PDEATHSIG = 1


def work(
    make_store: Callable[[], Store],
    heartbeat: Heartbeat,
    supervisor: int,
    sources: list[str],
    since: datetime,
    slots: int,
    isolated: bool,
) -> NoReturn:
    # The supervisor answers Ctrl-C and Ctrl-Z. Programs that runs start would inherit a SIG_IGN.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: heartbeat.drain())
    if sys.platform == "linux":  # this ends it even while user code holds the GIL
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    try:
        lead_a_group()
        clean_forks()
        track_programs()
        capture.start_in_worker()
        store = make_store()
        declared = _load(sources, store)
        capture.start()
        DatabaseWrapper.in_worker = True
        pool_the_projects_connections()
        start_background(loops=not store.is_remote)
        loop = Loop()
        with lifespans_entered(loop, heartbeat):
            capabilities = store.register(declared, since, slots)
            gc.freeze()
            for prepare in BEFORE_SERVING:
                prepare()
            serving = loop.create_task(
                _serve(store, heartbeat, supervisor, capabilities, slots, isolated)
            )
            while not serving.done():
                with suppress(SystemExit, KeyboardInterrupt):  # from a task that a run started
                    loop.run_until_complete(serving)
            serving.result()
        traffic.backlog.flush()
        heartbeat.stage = Stage.DONE
    except BaseException as error:
        if not isinstance(error, FanoutError):
            logger.exception("A worker process failed")
        elif logs.shows_tracebacks:
            error.detail = with_traceback(error)
        elif error.code == "lifespan_failed":
            logger.error("%s", with_traceback(error))
        detail = error.detail if isinstance(error, FanoutError) else repr(error)
        heartbeat.complaint, heartbeat.stage = clip_bytes(detail, 4000).encode(), Stage.BROKEN
    _exit()


def _exit() -> NoReturn:
    """Threads that are stuck in user code would block an ordinary exit."""
    with suppress(OSError, ValueError):
        tracing.flush()
        sys.stdout.flush()
    kill_all(descendants_of(os.getpid()))
    os._exit(0)


def _load(sources: list[str], store: Store) -> list[Capability]:
    with loading("the built-in capabilities"):
        for module in () if store.is_remote else BUILT_IN_CAPABILITIES:
            import_module(module)
    built_in = load_capabilities([])
    sources = [*modules_of_django_apps(), *sources]
    declared = load_capabilities(sources)
    if sources and len(declared) == len(built_in):
        logger.warning('No function in %s has @capability("NAME") above it', ", ".join(sources))
    return list(declared.values())


async def _serve(
    store: Store,
    heartbeat: Heartbeat,
    supervisor: int,
    capabilities: dict[int, Capability],
    slots: int,
    isolated: bool,
) -> None:
    claimer = Claimer(store, capabilities, heartbeat.executing, isolated=isolated)
    claimer.before_start = partial(setattr, heartbeat, "has_runs", True)
    await store.connect()
    ticking = _tick(claimer, Watchdog(claimer.slots, heartbeat), heartbeat, supervisor)
    loops = [ticking, claimer.run(), settle_forever(claimer)]
    loops.append(release_shared_connections(claimer.slots))
    if not isolated:
        loops.append(claimer.source.listen())
    heartbeat.stage = Stage.READY
    logger.info("Worker %d is ready, with %d slots", os.getpid(), slots)
    tasks = [asyncio.create_task(each) for each in loops]
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


async def _tick(
    claimer: Claimer, watchdog: Watchdog, heartbeat: Heartbeat, supervisor: int
) -> None:
    slots = claimer.slots
    while os.getppid() == supervisor:
        watchdog.beat()
        heartbeat.has_runs = bool(slots.active)
        slots.enforce_stops()
        if not heartbeat.stuck and slots.is_stuck:
            logger.warning("Worker %d has code that will not stop, and asks to retire", os.getpid())
            heartbeat.stuck = True
        if (
            heartbeat.stuck and not slots.active
        ):  # it will be gone at once, so it needs no permission
            heartbeat.retiring = True
        claimer.tick(accepting=not heartbeat.is_leaving)
        await asyncio.sleep(TICK_SECONDS)
