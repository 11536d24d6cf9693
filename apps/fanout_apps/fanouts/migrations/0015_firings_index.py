"""The index takes a scan of the fan-outs to build, so writes must go on meanwhile."""

from importlib import import_module

from django.db import migrations
from django.db.models import Q

index = import_module("fanout_apps.fanouts.migrations.0005_indexes").index


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fanout_fanouts", "0014_unsuccessful_index")]

    operations = [
        index(
            "fanout",
            "fanout_firings",
            ["tenant", "dispatched_by", "id"],
            Q(dispatched_by__startswith="schedule:"),
        )
    ]
