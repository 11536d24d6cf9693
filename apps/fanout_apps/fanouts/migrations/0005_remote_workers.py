"""Capabilities, limit keys and workers that belong to one tenant. Their tables are small."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models
from django.db.models import Q

from fanout_apps.fanouts.models.fields import UNCHECKED

WORKER_COLUMNS: dict[str, Any] = {
    "key_id": models.TextField(null=True, help_text="The only key that may act as it."),
    "gated_ids": ArrayField(models.IntegerField(), null=True, help_text="They need an approval."),
    "isolated": models.BooleanField(db_default=False),
    "last_claim": models.BigIntegerField(db_default=0, help_text="Its number, which only rises."),
}


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0004_scheduling_waits_feeds_and_logs")]

    operations = [
        *(
            migrations.AddField(
                model, "tenant", models.ForeignKey("fanout_tenants.tenant", null=True, **UNCHECKED)
            )
            for model in ("capability", "throttle", "worker")
        ),
        *(migrations.AddField("worker", name, field) for name, field in WORKER_COLUMNS.items()),
        migrations.AlterField("capability", "name", models.TextField()),
        migrations.AddConstraint(
            "capability",
            models.UniqueConstraint(
                name="capability_once", fields=["name"], condition=Q(tenant=None)
            ),
        ),
        migrations.AddConstraint(
            "capability",
            models.UniqueConstraint(name="capability_once_each", fields=["tenant", "name"]),
        ),
    ]
