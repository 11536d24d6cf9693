"""The index takes a scan of the runs to build, so writes must go on meanwhile."""

from importlib import import_module

from django.db import migrations
from django.db.models import Q

index = import_module("fanout_apps.fanouts.migrations.0005_indexes").index


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fanout_fanouts", "0009_cache")]

    operations = [
        index(
            "run",
            "run_to_look_up",
            ["fanout", "capability", "position"],
            Q(status="pending") & Q(lookups__gt=0),
        )
    ]
