"""A finished fan-out's merge, worked out on first read and kept, unless that costs more."""

import time
from collections.abc import Iterator
from typing import Any

from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.packing import unpack
from fanout_apps.fanouts.statements import SQL
from fanout_platform import payloads
from fanout_platform.merging import merge

WORTH_A_COMMIT_SECONDS = 0.002


def merge_of(fanout: Fanout) -> dict[str, Any]:
    ending = {"fanout": fanout.id, "ended_at": fanout.ended_at}
    for stored in SQL.run("stored_merge", **ending):
        return dict(payloads.loads(stored.document))
    started = time.thread_time()
    merged = merge(completed_outputs(fanout))
    if time.thread_time() - started > WORTH_A_COMMIT_SECONDS:
        SQL.run("store_merge", **ending, tenant=fanout.tenant_id, document=payloads.dumps(merged))
    return merged


def completed_outputs(fanout: Fanout) -> Iterator[tuple[str, Any]]:
    """Each successful run's id and output, in task order and constant memory."""
    first = ids.first_run_key(fanout.id)
    last = first + fanout.total - 1
    while first <= last and (
        rows := SQL.run("outputs", tenant=fanout.tenant_id, first=first, last=last)
    ):
        for key, secret, output in rows:
            if output is not None:
                yield ids.run_id(key, secret), payloads.loads(unpack(output))
        first = rows[-1].id + 1
