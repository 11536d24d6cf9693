import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("fanout_fanouts", "0001_initial"),
        ("fanout_tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Meter",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="fanout_fanouts.run",
                    ),
                ),
                ("owner", models.TextField(help_text="Whose budget it is, for messages.")),
                ("max_turns", models.IntegerField(null=True)),
                ("max_wallclock_seconds", models.FloatField(null=True)),
                ("max_cost_usd", models.DecimalField(decimal_places=9, max_digits=24, null=True)),
                ("turns", models.IntegerField(db_default=0)),
                (
                    "failures",
                    models.IntegerField(
                        db_default=0, help_text="Of its own model calls, in a row."
                    ),
                ),
                (
                    "started_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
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
                "db_table": "fanout_meter",
            },
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "digest",
                    models.TextField(help_text="Of the call, and of its place among equal ones."),
                ),
                (
                    "claim",
                    models.UUIDField(help_text="Known only to the attempt that may make the call."),
                ),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("started", "Started"),
                            ("applied", "Applied"),
                            ("failed", "Failed"),
                            ("unknown", "Unknown, and passed by an operator"),
                        ],
                        default="started",
                    ),
                ),
                ("result", models.TextField(null=True)),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.fanout",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.run",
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
                "db_table": "fanout_change",
                "constraints": [
                    models.UniqueConstraint(fields=("root", "digest"), name="change_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("attempt", models.IntegerField()),
                (
                    "lineage",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        help_text="The run and those above it.",
                        size=None,
                    ),
                ),
                ("cost_usd", models.DecimalField(decimal_places=9, max_digits=24)),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.fanout",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.run",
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
                "db_table": "fanout_reservation",
                "indexes": [models.Index(fields=["root"], name="reservation_by_root")],
            },
        ),
    ]
