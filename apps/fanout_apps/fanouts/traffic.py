"""Events for reads. A thread writes them in batches, so that no read waits for a commit.

They are statistics: a process that is killed loses those of its last moment.
"""

from typing import Any, NamedTuple
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.base import Operation
from fanout_platform.contracts.fanouts import AGGREGATE, DISPATCH, START
from fanout_platform.contracts.runs import RESULT, SIBLINGS
from fanout_platform.db.backlog import Backlog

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


def _write(reads: list[Read]) -> None:
    columns = map(list, zip(*reads, strict=True))
    SQL.run("record_reads", **dict(zip(Read._fields, columns, strict=True)))


backlog = Backlog("reads", _write, BATCH_SECONDS)
