import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

# The indexer gives the summaries that are already there their terms.
QUEUE_INDEXED_RUNS = """
INSERT INTO fanout_outbox (tenant_id, consumer, keys)
SELECT tenant_id, 'recall', array_agg(run_id)
FROM (SELECT *, row_number() OVER (ORDER BY run_id) / 128 AS batch FROM fanout_recall_run) indexed
GROUP BY tenant_id, batch
"""


class Migration(migrations.Migration):
    dependencies = [
        ("fanout_recall", "0001_initial"),
        ("fanout_tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Terms",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("digest", models.UUIDField()),
                (
                    "terms",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), size=None
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_tenants.tenant",
                    ),
                ),
            ],
            options={
                "db_table": "fanout_recall_terms",
                "constraints": [
                    models.UniqueConstraint(fields=("tenant", "digest"), name="terms_once")
                ],
            },
        ),
        migrations.RunSQL(
            [
                # Django 6 refuses a GinIndex in a project without django.contrib.postgres.
                # With fastupdate, every probe would read through a list of pending entries.
                "CREATE INDEX terms_held ON fanout_recall_terms USING gin (terms) WITH (fastupdate = off)",
                QUEUE_INDEXED_RUNS,
                # A vector of over 2 kB would be moved out of its row, and be slow to read.
                "ALTER TABLE fanout_recall_embedding SET (toast_tuple_target = 8160)",
            ],
            reverse_sql=migrations.RunSQL.noop,
        ),
        # Last, since its lock stops every search until the commit.
        migrations.AddField(
            model_name="space", name="superseded", field=models.BooleanField(db_default=False)
        ),
    ]
