"""New tables, and columns that rewrite no row. Its locks are held only for a moment."""

from typing import Any

from django.db import migrations, models
from django.db.models import Q

from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED, PackedText

COLUMNS: dict[tuple[str, str], Any] = {
    ("capability", "cache_edition"): models.TextField(
        null=True, help_text="A digest of its code and its cache."
    ),
    ("capability", "cache_per_task"): models.BooleanField(db_default=False),
    ("worker", "cache_editions"): models.JSONField(
        null=True, help_text="Of what it caches, by capability id."
    ),
    ("run", "lookups"): models.SmallIntegerField(
        db_default=0, help_text="Tries left, or -1 after a miss."
    ),
    ("run", "cached"): models.BooleanField(db_default=False),
    ("fanout", "fresh"): models.BooleanField(
        db_default=False, help_text="It, or one above, reuses no output."
    ),
    ("fanout", "cached"): models.IntegerField(
        db_default=0, help_text="Its own children that were hits."
    ),
    ("fanout", "saved_usd"): models.DecimalField(
        db_default=0, help_text="By those hits.", **DOLLARS
    ),
}
WAIT_REASONS = [
    ("awaiting_children", "Children"),
    ("awaiting_approval", "Approval"),
    ("backoff", "Backoff"),
    ("sleeping", "Sleep"),
    ("awaiting_signal", "Signal"),
    ("delayed", "Delayed"),
    ("checking_cache", "Cache lookup"),
    ("awaiting_equal", "Equal task"),
]
FOLLOWS = Q(follows=True)
# As in the table of runs: an output of a few KB stays in its row, and is not compressed slowly.
STORAGE: list[Any] = [
    "ALTER TABLE fanout_cache SET (toast_tuple_target = 8160), ALTER output SET STORAGE MAIN",
    """
    DO $$ BEGIN
        ALTER TABLE fanout_cache ALTER output SET COMPRESSION lz4;
    EXCEPTION WHEN feature_not_supported THEN NULL; END $$
    """,
]


class Migration(migrations.Migration):
    dependencies = [("fanout_fanouts", "0007_jobs")]

    operations = [
        migrations.CreateModel(
            "CacheEntry",
            [
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("tenant", models.ForeignKey("fanout_tenants.tenant", **UNCHECKED)),
                (
                    "key",
                    models.UUIDField(
                        help_text="A digest of the capability, its code and the input."
                    ),
                ),
                ("stored_at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("cost_usd", models.DecimalField(help_text="What each hit saves.", **DOLLARS)),
                ("output_bytes", models.IntegerField()),
                ("summary", models.TextField()),
                ("output", PackedText()),
            ],
            {
                "db_table": "fanout_cache",
                "indexes": [
                    models.Index(name="cache_by_expiry", fields=["expires_at"]),
                    models.Index(name="cache_by_age", fields=["tenant", "stored_at"]),
                ],
                "constraints": [
                    models.UniqueConstraint(name="cache_once", fields=["tenant", "key"])
                ],
            },
        ),
        migrations.RunSQL(STORAGE, reverse_sql=migrations.RunSQL.noop),
        migrations.CreateModel(
            "CacheMiss",
            [
                (
                    "run",
                    models.OneToOneField(
                        "fanout_fanouts.run", primary_key=True, serialize=False, **UNCHECKED
                    ),
                ),
                ("tenant", models.ForeignKey("fanout_tenants.tenant", **UNCHECKED)),
                ("key", models.UUIDField()),
                ("leads", models.BooleanField()),
                ("follows", models.BooleanField()),
                (
                    "keeps",
                    models.BooleanField(
                        help_text="All that it has done so far belongs to this key."
                    ),
                ),
            ],
            {
                "db_table": "fanout_cache_miss",
                "indexes": [
                    models.Index(
                        name="followers_by_key", fields=["tenant", "key", "run"], condition=FOLLOWS
                    ),
                    models.Index(name="followers", fields=["run"], condition=FOLLOWS),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        name="one_leader", fields=["tenant", "key"], condition=Q(leads=True)
                    )
                ],
            },
        ),
        migrations.AlterField(
            "run", "wait_reason", models.TextField(null=True, choices=WAIT_REASONS)
        ),
        *(migrations.AddField(model, name, field) for (model, name), field in COLUMNS.items()),
    ]
