"""Working out the cache keys of runs that have not been claimed, a batch at a time."""

import asyncio
import logging
import sys
import time
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django import db

from fanout_apps.engine.connection import Outage
from fanout_apps.engine.store import Store
from fanout_apps.fanouts.cache.lookups import LOOKUP_SECONDS, Keyed, Lookups
from fanout_platform.contracts.limits import LARGEST_CLAIM
from fanout_platform.sdk.capabilities import Capability

logger = logging.getLogger(__name__)

BATCHES_AT_ONCE = 4  # of one capability
BATCH_SECONDS = 0.1  # what the `cache_key` calls of one batch should take
PATIENCE_SECONDS = LOOKUP_SECONDS * 0.8


class KeyFinder:
    """It is the `Looker` of its store's source."""

    def __init__(
        self, store: Store, capabilities: Mapping[int, Capability], wake: asyncio.Event
    ) -> None:
        self.capabilities = {key: each for key, each in capabilities.items() if each.caching}
        self.tasks: set[asyncio.Task[None]] = set()
        self._store, self._wake = store, wake
        self._batches: Counter[int] = Counter()
        self._sizes = {key: 1 for key, each in self.capabilities.items() if each.cache_key}
        # A `cache_key` that hangs keeps its thread. It hangs in the attempt too, and the process
        # then retires.
        self._threads = ThreadPoolExecutor(sys.maxsize, "cache_key")

    def wants(self, capability: int) -> int:
        has_room = self._batches[capability] < BATCHES_AT_ONCE
        return self._sizes.get(capability, LARGEST_CLAIM) if has_room else 0

    def start(self, capability: int, rows: list[Lookups]) -> None:
        runs = [run for row in rows for run in zip(row.keys, row.inputs, strict=True)]
        self._batches[capability] += 1
        self.tasks.add(task := asyncio.create_task(self._look_up(capability, runs)))
        task.add_done_callback(self.tasks.discard)

    async def _look_up(self, capability: int, runs: list[tuple[int, str]]) -> None:
        """After an error, the timer puts the runs back in the queue."""
        try:
            await self._store.resolve_lookups(await self._keys_of(capability, runs))
        except Outage:
            pass
        except Exception:
            logger.exception("A lookup in the cache failed")
        finally:
            self._batches[capability] -= 1
            self._wake.set()

    async def _keys_of(self, capability: int, runs: list[tuple[int, str]]) -> list[Keyed]:
        answers, began = {run: Keyed(run) for run, _ in runs}, time.perf_counter()
        finding = self._threads.submit(_find_keys, self.capabilities[capability], runs, answers)
        await asyncio.wait([asyncio.wrap_future(finding)], timeout=PATIENCE_SECONDS)
        if size := self._sizes.get(capability):
            fitting = int(BATCH_SECONDS * len(runs) / (time.perf_counter() - began))
            self._sizes[capability] = max(min(fitting, 4 * size, LARGEST_CLAIM), 1)
        runs.clear()  # a thread that is late stops at its next run
        return list(answers.values())


def _find_keys(
    capability: Capability, runs: list[tuple[int, str]], answers: dict[int, Keyed]
) -> None:
    """A run whose key fails is queued without one. Its attempt then fails, with a traceback."""
    for run, text in runs:
        with suppress(BaseException):
            if key := capability.key_for(text):
                answers[run] = Keyed(run, *key)
    if capability.cache_key:
        db.connections.close_all()  # it may have used its own models
