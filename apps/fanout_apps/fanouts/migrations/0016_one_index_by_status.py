"""One index takes the place of two, since every write of a run pays a little for each."""

from importlib import import_module

from django.contrib.postgres.operations import RemoveIndexConcurrently
from django.db import migrations, models
from django.db.models import Q

BuildIndex = import_module("fanout_apps.fanouts.migrations.0005_indexes").BuildIndex


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fanout_fanouts", "0015_firings_index")]

    operations = [
        BuildIndex(
            "run",
            models.Index(
                name="run_by_status",
                fields=["status", "id"],
                include=["cause"],
                condition=Q(status__in=["waiting", "failed", "cancelled"]),
            ),
        ),
        RemoveIndexConcurrently("run", "run_waiting"),
        RemoveIndexConcurrently("run", "run_unsuccessful"),
    ]
