"""One try at one run."""

import asyncio
import threading
import time
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from fanout_apps.engine.store import Store
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.transitions.claim import Claimed
from fanout_apps.fanouts.transitions.settle import Completion
from fanout_platform.observability.run_log import RunLog
from fanout_platform.sdk.caching import CacheKey
from fanout_platform.sdk.capabilities import Capability
from fanout_platform.sdk.context import Context
from fanout_platform.sdk.outcomes import Fail, Parked

_opening = threading.RLock()


@dataclass(slots=True)
class Tenancy:
    """A period in which a process runs one tenant, or else several at once."""

    only_tenant: int | None


@dataclass(slots=True, eq=False)
class Attempt:
    run: int
    number: int
    secret: int
    input: str
    delegated_to: UUID | None
    capability: Capability
    lane: Claimed
    store: Store
    deadline: float
    claimed_at: float = 0.0
    task: asyncio.Task[None] | None = None
    slot: int = 0
    executing: bool = True
    reported: bool = False
    cancelled: bool = False
    interruption: Parked | Fail | None = None  # see `context.Backend`
    span: Any = None
    processor_seconds: float = 0.0
    thread_time_at_start: float = 0.0  # of the thread that runs a `def`
    belongings: Any = None  # see ownership.py
    log: RunLog | None = None
    context: Context | None = None
    tenancy: Tenancy | None = None
    cache_key: CacheKey | None = None  # once the cache has said that it must run

    @property
    def run_id(self) -> str:
        return ids.run_id(self.run, self.secret)

    @property
    def has_met_another_tenant(self) -> bool:
        return not (self.tenancy and self.tenancy.only_tenant)

    def open_log(self) -> RunLog:
        with _opening:
            self.log = self.log or RunLog(partial(self.store.logs.note_change, self))
        if not self.executing:  # what it left running may by now be serving other runs
            self.log.close()
        return self.log

    def open_context(self) -> Context:
        """For code that looks for its run, below a function that may have taken no `ctx`."""
        from fanout_apps.engine.runner.backend import context_of

        with _opening:
            self.context = self.context or context_of(self)
            return self.context

    def log_fields(self) -> dict[str, Any]:
        return {
            "tenant": self.lane.tenant,
            "fanoutId": ids.fanout_id(self.lane.uuid),
            "runId": self.run_id,
            "capability": self.capability.name,
            "attempt": self.number,
        }


def attempts_in(row: Claimed, capability: Capability, store: Store) -> list[Attempt]:
    """Those that a claim took from one lane."""
    deadline = (now := time.monotonic()) + capability.timeout
    runs = zip(row.keys, row.attempts, row.secrets, row.inputs, row.delegated_to, strict=True)
    attempts = [Attempt(*run, capability, row, store, deadline, now) for run in runs]
    row.inputs.clear()  # every attempt keeps the row, and needs only its own input
    return attempts


class Pointing(Completion):
    """A completion that names a fan-out, which may turn out to be one that the run dispatched."""
