"""A finished fan-out's merge. It is made on first read, and stored if it was slow to make."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.answers import Heavy, defer_heavy_read
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.models.fields import unpack
from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.jobs import MOST_MERGED
from fanout_platform.data import payloads
from fanout_platform.data.merging import merge
from fanout_platform.db.connections import current, in_transaction
from fanout_platform.db.transactions import Lock, atomic, lock_key, outside_callers_transaction

WORTH_A_COMMIT_SECONDS = 0.002
# A merge of more than this is worth a lock, so that only one of its readers makes it.
HEAVY_RUNS, HEAVY_BYTES = 2000, payloads.MB
POLL_SECONDS = 0.1
LEFT_OUT = {"aggregated_data": None, "aggregated_data_truncated": True, "conflicts_truncated": True}


class Stored(NamedTuple):
    document: str | None
    output_bytes: int  # the size of what is to be merged, if there is no document


class Locked(NamedTuple):
    locked: bool


class Output(NamedTuple):
    id: int
    secret: int
    output: bytes | None


def merge_of(fanout: Fanout) -> dict[str, Any]:
    if fanout.is_job and fanout.total > MOST_MERGED:
        return merge([]) | LEFT_OUT
    stored = _look_up(fanout)
    if stored.document:
        return dict(payloads.loads(stored.document))
    if fanout.total > HEAVY_RUNS or stored.output_bytes > HEAVY_BYTES:
        defer_heavy_read(Heavy.MERGE)
        with outside_callers_transaction():
            return _merge_once(fanout)
    started = time.thread_time()
    merged = merge(completed_outputs(fanout))
    if time.thread_time() - started > WORTH_A_COMMIT_SECONDS:
        _store(fanout, merged)
    return merged


def _merge_once(fanout: Fanout) -> dict[str, Any]:
    """Whoever gets the lock makes it. The others poll, so that they hold no connection."""
    while True:
        with atomic():
            if SQL.rows("lock_merge", Locked, key=lock_key(Lock.MERGE, fanout.id))[0].locked:
                if document := _look_up(fanout).document:
                    return dict(payloads.loads(document))
                _store(fanout, merged := merge(completed_outputs(fanout)))
                return merged
        if not in_transaction():
            current().close()
        time.sleep(POLL_SECONDS)


def _look_up(fanout: Fanout) -> Stored:
    first = ids.first_run_key(fanout.id)
    sized = {"first": first, "last": first + HEAVY_RUNS - 1}
    return SQL.rows("stored_merge", Stored, fanout=fanout.id, ended_at=fanout.ended_at, **sized)[0]


def _store(fanout: Fanout, merged: dict[str, Any]) -> None:
    ending = {"fanout": fanout.id, "ended_at": fanout.ended_at}
    SQL.run("store_merge", **ending, tenant=fanout.tenant_id, document=payloads.dumps(merged))


def completed_outputs(fanout: Fanout) -> Iterator[tuple[str, Any]]:
    """Each successful run's id and output, in task order and constant memory."""
    start, whose = 0, {"tenant": fanout.tenant_id, "fanout": fanout.uuid}
    while start < fanout.total and (
        rows := sorted(SQL.rows("outputs", Output, **whose, start=start))
    ):
        yield from loaded(rows)
        start = ids.index_of(rows[-1].id) + 1


def loaded(rows: Iterable[tuple[int, int, bytes | None]]) -> Iterator[tuple[str, Any]]:
    for key, secret, output in rows:
        if output is not None:
            yield ids.run_id(key, secret), payloads.loads(unpack(output))
