"""A remote worker's supervisor: it renews leases and frees runs, and leaves sweeps to the web."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import datetime
from typing import Any
from uuid import UUID

from fanout_apps.engine.remote.server import Server
from fanout_apps.engine.remote.store import HttpStore
from fanout_apps.fanouts.transitions.claim import Claimant
from fanout_apps.fanouts.transitions.leases import Held
from fanout_apps.fanouts.transitions.settle import Kind, Setback
from fanout_platform.contracts import workers
from fanout_platform.contracts.journal import parse_attempt_id
from fanout_platform.data import payloads
from fanout_platform.errors import FanoutError, NotFound, Unauthorized

logger = logging.getLogger(__name__)


class HttpLink:
    """The server knows a process only once it has registered, so `NotFound` is no fault here."""

    lease_seconds: float

    def __init__(self, url: str) -> None:
        if not (url and os.environ.get("FANOUT_API_KEY")):
            raise Unauthorized(
                "unauthorized",
                "A remote worker needs a server's URL, and a key in FANOUT_API_KEY. To make one, "
                "run on the server: fanout keys create ORG/WORKSPACE --role worker",
            )
        self._url = url
        self._server, self._renewals = Server(url), Server(url)
        self._isolated_runs, self._patience = 0, 10.0

    def start(self) -> datetime:
        return datetime.fromisoformat(self._heartbeat([])["now"])

    def store_for(self, claimant: Claimant) -> HttpStore:
        return HttpStore(Server(self._url), claimant)

    def renew(self, ids: list[UUID], /) -> None:
        with suppress(NotFound):
            self._isolated_runs = self._heartbeat(ids)["isolatedRuns"]

    def _heartbeat(self, ids: list[UUID]) -> Any:
        body = payloads.dumps({"workerIds": list(map(str, ids))})
        reply = self._renewals.call(workers.HEARTBEAT, None, body, self._patience)
        self.lease_seconds = reply["leaseSeconds"]
        # A web process that hangs must leave time to try another within the lease.
        self._patience = max(self.lease_seconds / 3, 1)
        return reply

    def tend(self, duties: Callable[[], None]) -> None:
        try:
            duties()
        except FanoutError as refusal:  # the renewer meets the same trouble, and reports it
            logger.debug("Cannot look after the processes. %s", refusal.detail)
        except Exception:
            logger.exception("Cannot look after the processes")

    def fire_timers(self) -> float:
        return math.inf

    def freeing(self) -> AbstractContextManager[None]:
        return nullcontext()

    def held_by(self, worker: UUID) -> list[Held]:
        with suppress(NotFound):
            held = self._server.call(workers.HELD, worker, None, self._patience)["attempts"]
            return [
                Held(*parse_attempt_id(each["attemptId"]), each["overdueTimeout"])
                for each in held
                if not each["stopping"]
            ]
        return []

    def take_back(self, worker: UUID, runs: Sequence[Held], kind: Kind, why: str) -> None:
        if runs:
            self._server.settle(worker, [Setback(run.id, run.attempts, kind, why) for run in runs])
            fields = {"attempts": len(runs), "outcome": kind.value}
            logger.warning("An attempt ended: %s", why, extra={"fields": fields})

    def runs_to_isolate(self, ids: list[UUID], /) -> int:
        """Each count is given once, since processes may have been started for it."""
        count, self._isolated_runs = self._isolated_runs, 0
        return count

    def retire(self, worker: UUID, crash: str | None) -> None:
        with suppress(NotFound):
            self._server.call(workers.RETIRE, worker, None, self._patience, crash=crash)
