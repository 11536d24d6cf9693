"""What the benchmarks of recall and the graph share: runs that have ended, and their indexing."""

import csv
from pathlib import Path

from fanout_platform import Client, capability
from fanout_platform.data import payloads
from fanout_platform.sdk.capabilities import declared

SETTLED_AT_ONCE = 100


@capability("bench.note")
def note(_):
    """Never run: `complete` gives its runs their summaries."""


def complete(tenant, summaries, width=10_000):
    """The keys of new runs with these summaries, ended by the statement that workers use."""
    from django.db.models.functions import Now

    from fanout_apps.fanouts.catalog import publish
    from fanout_apps.fanouts.models import Run
    from fanout_apps.fanouts.transitions.settle import Completion, complete
    from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits

    publish(declared)
    set_limits(create_tenant(tenant).organization.name, Limits(width=width))
    client = Client.local(tenant)
    for start in range(0, len(summaries), width):
        client.map("bench.note", [None] * len(summaries[start : start + width]))
    pending = Run.all_tenants.filter(status="pending")
    keys = list(pending.order_by("id").values_list("id", flat=True))
    pending.update(status="running", attempts=1, lease_expires_at=Now())
    pairs = zip(keys, summaries, strict=True)
    done = [Completion(key, 1, payloads.dumps(summary), summary) for key, summary in pairs]
    for start in range(0, len(done), SETTLED_AT_ONCE):
        complete(done[start : start + SETTLED_AT_ONCE]).run()
    return keys


def drain(consumer):
    from fanout_apps.engine.indexer import CONSUMERS
    from fanout_apps.fanouts import outbox

    handle, keys = CONSUMERS[consumer]
    while outbox.drain(consumer, handle, keys=keys):
        pass
    assert consumer not in outbox.lag(), "some rows failed"


def pairs(name="recall_tuning.tsv"):
    """Model-labelled. A query with no summary has no answer."""
    with Path(__file__).with_name(name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", restval=""))
