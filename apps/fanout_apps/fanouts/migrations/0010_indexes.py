"""Indexes on the large tables. Each takes a scan to build, so writes must go on meanwhile."""

from typing import Any

from django.contrib.postgres.operations import AddIndexConcurrently, RemoveIndexConcurrently
from django.db import migrations, models
from django.db.models import Q

OPEN = Q(ended_at=None)


class BuildIndex(AddIndexConcurrently):
    """It first drops what an interrupted migration has left, so it is safe to repeat."""

    def database_forwards(self, *arguments: Any, **named: Any) -> None:
        self.database_backwards(*arguments, **named)
        super().database_forwards(*arguments, **named)


def index(model: str, name: str, fields: list[str], condition: Q, **more: Any) -> BuildIndex:
    return BuildIndex(model, models.Index(name=name, fields=fields, condition=condition, **more))


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fanout_fanouts", "0009_output_schemas_and_causes")]

    operations = [
        index("run", "run_stopping", ["id"], Q(stopping=True)),
        index("run", "run_due", ["wake_at"], Q(wake_at__isnull=False)),
        index("run", "run_joining", ["id"], Q(waits_for__isnull=False)),
        index(
            "run",
            "run_to_look_up",
            ["fanout", "capability", "position"],
            Q(status="pending") & Q(lookups__gt=0),
        ),
        index(
            "run",
            "run_by_status",
            ["status", "id"],
            Q(status__in=["waiting", "failed", "cancelled"]),
            include=["cause"],
        ),
        index(
            "fanout",
            "fanout_firings",
            ["tenant", "dispatched_by", "id"],
            Q(dispatched_by__startswith="schedule:"),
        ),
        index("fanout", "fanout_by_deadline", ["deadline"], OPEN & Q(deadline__isnull=False)),
        index("fanout", "fanout_stopping", ["id"], OPEN & Q(stop_reason__isnull=False)),
        index(
            "fanout",
            "fanout_nested_endings",
            ["ended_at"],
            Q(parent_run__isnull=False, ended_at__isnull=False),
        ),
        index(
            "fanout",
            "fanout_open_firings",
            ["tenant", "dispatched_by"],
            OPEN & Q(dispatched_by__startswith="schedule:"),
        ),
        RemoveIndexConcurrently("run", "run_waiting"),  # run_by_status has its runs
    ]
