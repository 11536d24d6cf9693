import django.contrib.postgres.fields
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("id", models.BooleanField(default=True, primary_key=True, serialize=False)),
                ("ends_at", models.DateTimeField()),
            ],
            options={
                "db_table": "fanout_retention_turn",
            },
        ),
        migrations.CreateModel(
            name="Chore",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("store", models.TextField(choices=[("postgres", "Postgres"), ("graph", "Graph")])),
                (
                    "due_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("tenant_key", models.BigIntegerField()),
                ("owner", models.JSONField(help_text="How the graph knows the tenant.")),
                (
                    "fanout_keys",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        help_text="Null is the tenant.",
                        null=True,
                        size=None,
                    ),
                ),
                (
                    "fanout_uuids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), null=True, size=None
                    ),
                ),
            ],
            options={
                "db_table": "fanout_chore",
                "indexes": [models.Index(fields=["store", "due_at"], name="chore_due")],
            },
        ),
    ]
