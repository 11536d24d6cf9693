"""The process that feeds recall and the graph from the outbox, and rebuilding them."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Collection

from django.db.models import Sum

from fanout_apps.fanouts import outbox
from fanout_apps.fanouts.models import Outbox
from fanout_apps.fanouts.statements import database_time
from fanout_apps.graph import projection, store
from fanout_apps.recall import indexing, upgrading
from fanout_apps.tenants.models import Tenant

logger = logging.getLogger(__name__)

NICENESS = 10
STOP_SECONDS = 5
TRIES = 3  # a rebuild leaves a row to the indexer once it has failed more often than this
RECALL, GRAPH = indexing.CONSUMER, projection.CONSUMER
CONSUMERS = {
    RECALL: (indexing.index, indexing.BATCH),
    GRAPH: (projection.project, projection.BATCH),
}


def run() -> None:
    """Block until SIGTERM or Ctrl-C. Each consumer has a thread, so neither waits for the other."""
    os.nice(NICENESS)
    stop, signalled = threading.Event(), []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: signalled.append(number))
    threads = [
        threading.Thread(target=_serve, args=(name, stop), name=name, daemon=True)
        for name in CONSUMERS
    ]
    for thread in threads:
        thread.start()
    logger.info("The indexer is ready.")
    while not signalled:
        if not all(thread.is_alive() for thread in threads):
            raise SystemExit(1)
        time.sleep(outbox.IDLE_SECONDS)
    stop.set()
    for thread in threads:
        thread.join(STOP_SECONDS)  # a batch that takes longer is queued again when its hold ends


def _serve(name: str, stop: threading.Event) -> None:
    handle, keys = CONSUMERS[name]
    before = projection.fill_gap if name == GRAPH else upgrading.Watch()
    outbox.serve(name, handle, stop, keys=keys, before=before)


def start_rebuild(consumers: Collection[str], *, fresh: bool) -> list[str]:
    """Drop what is out of date and queue every ended run. Returns the consumers with work."""
    rebuilt = [name for name in consumers if name != GRAPH or store.url()]
    if GRAPH in rebuilt:
        store.prepare(again=True)
    forget = {
        RECALL: indexing.forget_tenant if fresh else indexing.forget_other_models,
        GRAPH: projection.forget_tenant,
    }
    for name in rebuilt:
        try:
            for tenant_id in Tenant.objects.values_list("id", flat=True):
                forget[name](tenant_id)
        finally:  # even after an interruption, what was dropped must be indexed again
            outbox.queue_ended_runs(name)
    return rebuilt


def catch_up(consumer: str, report: Callable[[int], object]) -> int:
    """Work beside any indexers until what is queued now is done. Returns how many runs fail."""
    handle, keys = CONSUMERS[consumer]
    queued = Outbox.all_tenants.filter(consumer=consumer, created_at__lte=database_time())

    def count(**filters: object) -> int:
        return queued.filter(**filters).aggregate(keys=Sum("keys__len"))["keys"] or 0

    while left := count(failures__lte=TRIES):
        report(left)
        if not outbox.drain(consumer, handle, keys=keys):
            time.sleep(outbox.IDLE_SECONDS)
    return count()
