"""Events for reads. A thread writes them in batches, so that no read waits for a commit.

They are statistics: a process that is killed loses those of its last moment.
"""

import atexit
import logging
import os
import threading
import time
from typing import Any, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.fanouts import AGGREGATE, DISPATCH, START
from fanout_platform.contracts.runs import RESULT, SIBLINGS
from fanout_platform.db.connections import borrowed_connection, use_own_pool
from fanout_platform.db.testing import dropping
from fanout_platform.errors import Unavailable

logger = logging.getLogger(__name__)

BATCH_SECONDS = 0.2
KINDS = {
    DISPATCH.name: "agent.subagent.dispatch.read",
    AGGREGATE.name: "agent.subagent.aggregate.read",
    RESULT.name: "agent.subagent.result.read",
    SIBLINGS.name: "agent.subagent.siblings.read",
}


class Read(NamedTuple):
    kind: str
    fanout: UUID | None
    run: int | None
    size: int | None
    later_page: bool
    final: bool


def record(operation: Operation[Any], request: Any, reply: Any, size: int | None) -> None:
    """Queue an event. `size` is the bytes that a coordinator got, and None when a run reads."""
    # A caller that follows the children with `since` is paging through them, and not polling.
    fields = vars(request)
    later_page = bool(fields.get("cursor")) or fields.get("since") not in (None, START)
    if operation.name in (RESULT.name, SIBLINGS.name):
        run, _ = ids.parse_run_id(request.run_id) or (None, None)
        read = Read(KINDS[operation.name], None, run, size, later_page, final=False)
    else:
        fanout = ids.parse_uuid("fan", reply.fanout_id)
        read = Read(KINDS[operation.name], fanout, None, size, later_page, reply.finished)
    backlog.add(read)


def record_by_run(operation: Operation[Any], request: Any, reply: Any) -> None:
    """Of what runs read, only their siblings are counted."""
    if operation is SIBLINGS:
        record(operation, request, reply, size=None)


class Backlog:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self.flush)
        dropping.connect(self.flush)

    def _reset(self) -> None:
        self._adding, self._writing = threading.Lock(), threading.Lock()
        self._reads: list[Read] = []
        self._due = threading.Event()
        self._writer: threading.Thread | None = None

    def add(self, read: Read) -> None:
        with self._adding:
            self._reads.append(read)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write, name="reads", daemon=True)
                self._writer.start()
        self._due.set()

    def flush(self, **signal: object) -> None:
        """Return once every read so far is in the database, or has been given up."""
        with self._writing:
            with self._adding:
                reads, self._reads = self._reads, []
            if not reads:
                return
            columns = dict(zip(Read._fields, map(list, zip(*reads, strict=True)), strict=True))
            for _ in range(2):  # the first connection may have been idle since before a restart
                try:
                    with borrowed_connection():
                        SQL.run("record_reads", **columns)
                    return
                except Unavailable as outage:
                    cause = outage.detail
            logger.warning("%d reads go uncounted: %s", len(reads), cause)

    def _write(self) -> None:
        use_own_pool()
        while self._due.wait():
            time.sleep(BATCH_SECONDS)
            self._due.clear()
            try:
                self.flush()
            except Exception:
                logger.exception("Reads could not be counted")


backlog = Backlog()
