import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Organization",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(unique=True)),
                (
                    "width",
                    models.PositiveIntegerField(default=100, help_text="Tasks in one dispatch."),
                ),
                ("depth", models.PositiveIntegerField(default=3, help_text="Levels of fan-outs.")),
                (
                    "descendants",
                    models.PositiveIntegerField(default=250, help_text="Runs under one root."),
                ),
                (
                    "concurrency",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="A tenant's runs at once. Empty is no limit.",
                        null=True,
                    ),
                ),
                (
                    "capabilities",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(),
                        blank=True,
                        default=list,
                        help_text="Globs. Empty allows all.",
                        size=None,
                    ),
                ),
                (
                    "retention",
                    models.DurationField(
                        blank=True,
                        help_text="How long finished work is kept. Empty is for ever.",
                        null=True,
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
            options={
                "db_table": "fanout_organization",
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("width__lte", 100000)), name="width_fits_run_ids"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Tenant",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField(help_text="ORG/WORKSPACE", unique=True)),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                (
                    "organization",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="tenants",
                        to="fanout_tenants.organization",
                    ),
                ),
            ],
            options={
                "db_table": "fanout_tenant",
            },
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("public_id", models.TextField(unique=True)),
                ("digest", models.TextField(editable=False, unique=True)),
                ("name", models.TextField(blank=True)),
                (
                    "role",
                    models.TextField(
                        choices=[
                            ("reader", "reader"),
                            ("dispatcher", "dispatcher"),
                            ("approver", "approver"),
                        ]
                    ),
                ),
                (
                    "rate",
                    models.PositiveIntegerField(
                        blank=True,
                        help_text="Requests a second. Empty is FANOUT_KEY_RATE.",
                        null=True,
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
                ("expires_at", models.DateTimeField(blank=True, null=True)),
                ("revoked_at", models.DateTimeField(blank=True, null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="fanout_tenants.tenant",
                    ),
                ),
            ],
            options={
                "verbose_name": "API key",
                "db_table": "fanout_key",
            },
        ),
    ]
