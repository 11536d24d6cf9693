"""What the benchmarks of recall and the graph share: a scratch home, and runs that have ended."""

import csv
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from fanout_platform import Client, admin, capability, payloads
from fanout_platform.capabilities import declared

SETTLED_AT_ONCE = 100


@capability("bench.note")
def note(_):
    """Never run: `complete` gives its runs their summaries."""


@contextmanager
def scratch_home():
    with tempfile.TemporaryDirectory(prefix="fanout-bench-") as home:
        os.environ["FANOUT_HOME"] = home
        for name in ("FANOUT_DATABASE_URL", "FANOUT_NEO4J_URL"):
            os.environ.pop(name, None)
        from django.conf import settings

        from fanout_platform.database import close_connections

        try:
            admin.migrate()
            from fanout_apps.fanouts.catalog import publish

            publish(declared)
            yield Path(home)
        finally:
            close_connections()
            settings.FANOUT_EMBEDDED_DATABASE.stop(immediate=True)


def complete(tenant, summaries, width=10_000):
    """The keys of new runs with these summaries, ended by the statement that workers use."""
    from django.db.models.functions import Now

    from fanout_apps.fanouts.models import Run
    from fanout_apps.fanouts.statements import SQL
    from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits

    set_limits(create_tenant(tenant).organization.name, Limits(width=width))
    client = Client.local(tenant)
    for start in range(0, len(summaries), width):
        client.map("bench.note", [None] * len(summaries[start : start + width]))
    pending = Run.all_tenants.filter(status="pending")
    keys = list(pending.order_by("id").values_list("id", flat=True))
    pending.update(status="running", attempts=1, lease_expires_at=Now())
    for start in range(0, len(keys), SETTLED_AT_ONCE):
        some = slice(start, start + SETTLED_AT_ONCE)
        outputs = [payloads.dumps(summary) for summary in summaries[some]]
        attempts = [1] * len(keys[some])
        SQL.run(
            "complete",
            keys=keys[some],
            attempts=attempts,
            summaries=summaries[some],
            outputs=outputs,
        )
    return keys


def drain(consumer):
    from fanout_apps.engine.indexer import CONSUMERS
    from fanout_apps.fanouts import outbox

    handle, keys = CONSUMERS[consumer]
    while outbox.drain(consumer, handle, keys=keys):
        pass
    assert consumer not in outbox.lag(), "some rows failed"


def pairs():
    """Model-labelled. A query with no summary has no answer."""
    with Path(__file__).with_name("recall_pairs.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", restval=""))
