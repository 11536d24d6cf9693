"""The index takes a scan of the runs to build, so writes must go on meanwhile."""

from importlib import import_module

from django.db import migrations, models
from django.db.models import Q

BuildIndex = import_module("fanout_apps.fanouts.migrations.0005_indexes").BuildIndex


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fanout_fanouts", "0013_crashes_and_causes")]

    operations = [
        BuildIndex(
            "run",
            models.Index(
                name="run_unsuccessful",
                fields=["id"],
                include=["cause", "status"],
                condition=Q(status__in=["failed", "cancelled"]),
            ),
        )
    ]
