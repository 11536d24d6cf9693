import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.expressions
import django.db.models.functions.datetime
from django.db import migrations, models

import fanout_apps.fanouts.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("fanout_tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Capability",
            fields=[
                ("id", models.AutoField(primary_key=True, serialize=False)),
                ("name", models.TextField(unique=True)),
                ("description", models.TextField()),
                ("input_schema", models.TextField()),
                ("timeout", models.FloatField()),
                ("max_attempts", models.IntegerField()),
                ("retries", models.IntegerField()),
                ("concurrency", models.IntegerField(null=True)),
                ("rate", models.TextField(null=True)),
                ("read_only", models.BooleanField()),
                ("requires_approval", models.BooleanField()),
                ("recall", models.BooleanField()),
                ("published_at", models.DateTimeField()),
            ],
            options={
                "verbose_name_plural": "capabilities",
                "db_table": "fanout_capability",
            },
        ),
        migrations.CreateModel(
            name="Fanout",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uuid", models.UUIDField(unique=True)),
                ("name", models.TextField(null=True)),
                ("parent_message_id", models.TextField(null=True)),
                ("dispatched_by", models.TextField()),
                ("traceparent", models.TextField(null=True)),
                ("idempotency_key", models.TextField(null=True)),
                ("body_digest", models.TextField(null=True)),
                ("dispatch_key", models.TextField(null=True)),
                (
                    "ancestor_runs",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(),
                        help_text="From the root down.",
                        size=None,
                    ),
                ),
                ("depth", models.IntegerField()),
                ("descendants", models.IntegerField(help_text="Runs at and below this fan-out.")),
                (
                    "capability_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                (
                    "max_parallel",
                    models.IntegerField(help_text="The total, when there is no limit."),
                ),
                ("timeout_seconds", models.FloatField(null=True)),
                (
                    "deadline",
                    models.DateTimeField(
                        help_text="Its own, or an earlier one above it.", null=True
                    ),
                ),
                ("max_cost_usd", models.DecimalField(decimal_places=9, max_digits=24, null=True)),
                ("cost_usd", models.DecimalField(db_default=0, decimal_places=9, max_digits=24)),
                ("paused", models.BooleanField(db_default=False)),
                (
                    "stop_reason",
                    models.TextField(
                        choices=[
                            ("cancelled", "Cancelled"),
                            ("timed_out", "Timed Out"),
                            ("budget_exceeded", "Budget Exceeded"),
                        ],
                        null=True,
                    ),
                ),
                (
                    "outcome",
                    models.TextField(
                        help_text="An execution's, if its driver completes.", null=True
                    ),
                ),
                ("outcome_reason", models.TextField(null=True)),
                ("total", models.IntegerField()),
                ("completed", models.IntegerField(db_default=0)),
                ("failed", models.IntegerField(db_default=0)),
                ("cancelled", models.IntegerField(db_default=0)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "status",
                    models.GeneratedField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("completed", "completed"),
                            ("partial", "partial"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("timed_out", "timed_out"),
                        ],
                        db_persist=True,
                        expression=models.Case(
                            models.When(
                                models.Q(
                                    ("ended_at", None),
                                    ("completed", 0),
                                    ("failed", 0),
                                    ("started_at", None),
                                ),
                                then=models.Value("pending"),
                            ),
                            models.When(models.Q(("ended_at", None)), then=models.Value("running")),
                            models.When(
                                completed=models.F("total"), then=models.Value("completed")
                            ),
                            models.When(
                                cancelled__gt=0,
                                stop_reason__in=["cancelled", "timed_out"],
                                then=models.F("stop_reason"),
                            ),
                            models.When(completed__gt=0, then=models.Value("partial")),
                            models.When(failed=0, then=models.Value("cancelled")),
                            default=models.Value("failed"),
                            output_field=models.TextField(),
                        ),
                        output_field=models.TextField(),
                    ),
                ),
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
                    "tenant",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="fanout_tenants.tenant",
                    ),
                ),
            ],
            options={
                "verbose_name": "fan-out",
                "db_table": "fanout_fanout",
            },
        ),
        migrations.CreateModel(
            name="Throttle",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.TextField(unique=True)),
                ("concurrency", models.IntegerField(null=True)),
                ("rate_starts", models.IntegerField(null=True)),
                ("rate_seconds", models.IntegerField(null=True)),
                ("hold_until", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "fanout_throttle",
            },
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.TextField(help_text="HOST:PID")),
                (
                    "capability_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                ("slots", models.IntegerField()),
                (
                    "started_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "seen_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
                "db_table": "fanout_worker",
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("secret", models.BigIntegerField()),
                (
                    "position",
                    models.IntegerField(help_text="Its place in the queue of its fan-out."),
                ),
                ("label", models.TextField(null=True)),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("waiting", "waiting"),
                            ("completed", "completed"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        db_default="pending",
                    ),
                ),
                (
                    "attempts",
                    models.IntegerField(db_default=0, help_text="Starts. It fences writes."),
                ),
                (
                    "losses",
                    models.IntegerField(db_default=0, help_text="Counted against max_attempts."),
                ),
                (
                    "failures",
                    models.IntegerField(db_default=0, help_text="Counted against retries."),
                ),
                ("deferrals", models.SmallIntegerField(db_default=0)),
                (
                    "crashes",
                    models.SmallIntegerField(
                        db_default=0, help_text="Of processes that it shared."
                    ),
                ),
                ("lease_expires_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("completed_at", models.DateTimeField(null=True)),
                (
                    "wait_reason",
                    models.TextField(
                        choices=[
                            ("awaiting_children", "Children"),
                            ("awaiting_approval", "Approval"),
                            ("backoff", "Backoff"),
                        ],
                        null=True,
                    ),
                ),
                ("wake_at", models.DateTimeField(null=True)),
                ("waits_for", models.UUIDField(help_text="A nested fan-out.", null=True)),
                (
                    "delegated_to",
                    models.UUIDField(help_text="The fan-out that gives its outcome.", null=True),
                ),
                ("cost_usd", models.DecimalField(db_default=0, decimal_places=9, max_digits=24)),
                ("output_bytes", models.IntegerField(null=True)),
                ("summary", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("input", models.TextField()),
                ("output", fanout_apps.fanouts.models.fields.PackedText(null=True)),
                (
                    "capability",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.capability",
                    ),
                ),
                (
                    "fanout",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.fanout",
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
                (
                    "claimed_by",
                    models.ForeignKey(
                        db_column="claimed_by",
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.worker",
                    ),
                ),
            ],
            options={
                "db_table": "fanout_run",
            },
        ),
        migrations.AddField(
            model_name="fanout",
            name="parent_run",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fanout_fanouts.run",
            ),
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("kind", models.TextField()),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("attempts", models.IntegerField(null=True)),
                ("worker", models.TextField(null=True)),
                ("cause", models.TextField(null=True)),
                ("data", models.JSONField(null=True)),
                ("traceback", models.TextField(null=True)),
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
                (
                    "fanout",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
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
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fanout_fanouts.run",
                    ),
                ),
            ],
            options={
                "db_table": "fanout_event",
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("uuid", models.UUIDField(unique=True)),
                (
                    "name",
                    models.TextField(
                        help_text="Of the gate, or of the capability that waits to start."
                    ),
                ),
                ("before_start", models.BooleanField(help_text="Rejecting it fails the run.")),
                ("summary", models.TextField()),
                ("proposal", models.TextField(help_text="What will happen, as JSON text.")),
                ("hash", models.TextField()),
                (
                    "status",
                    models.TextField(
                        choices=[
                            ("pending", "pending"),
                            ("approved", "approved"),
                            ("rejected", "rejected"),
                            ("withdrawn", "withdrawn"),
                        ],
                        db_default="pending",
                    ),
                ),
                (
                    "superseded",
                    models.BooleanField(db_default=False, help_text="A retry asks again."),
                ),
                (
                    "requested_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("decided_at", models.DateTimeField(help_text="Or withdrawn.", null=True)),
                ("decided_by", models.TextField(null=True)),
                ("note", models.TextField(null=True)),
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
            ],
            options={
                "db_table": "fanout_approval",
            },
        ),
        migrations.CreateModel(
            name="Spend",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cost_usd", models.DecimalField(decimal_places=9, max_digits=24)),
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
                "db_table": "fanout_spend",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.TextField()),
                ("value", models.TextField()),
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
                "db_table": "fanout_step",
            },
        ),
        migrations.AddField(
            model_name="capability",
            name="throttle",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="capabilities",
                to="fanout_fanouts.throttle",
            ),
        ),
        migrations.CreateModel(
            name="ThrottledStart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField()),
                ("count", models.IntegerField()),
                (
                    "throttle",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="fanout_fanouts.throttle",
                    ),
                ),
            ],
            options={
                "db_table": "fanout_throttled_start",
            },
        ),
        migrations.CreateModel(
            name="Merge",
            fields=[
                (
                    "fanout",
                    models.OneToOneField(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="fanout_fanouts.fanout",
                    ),
                ),
                ("ended_at", models.DateTimeField(help_text="Of the ending that it describes.")),
                ("document", models.TextField()),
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
                "db_table": "fanout_merge",
            },
        ),
        migrations.CreateModel(
            name="Outbox",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("consumer", models.TextField()),
                (
                    "keys",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), size=None
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                (
                    "due_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("failures", models.IntegerField(db_default=0)),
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
                "db_table": "fanout_outbox",
                "indexes": [models.Index(fields=["consumer", "due_at"], name="outbox_due")],
            },
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(
                condition=models.Q(("depth", 0)), fields=["tenant", "id"], name="fanout_executions"
            ),
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["id"], name="fanout_open"
            ),
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(fields=["tenant", "id"], name="fanout_by_tenant"),
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(fields=["root"], name="fanout_by_root"),
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(
                condition=models.Q(("name__isnull", False)), fields=["name"], name="fanout_by_name"
            ),
        ),
        migrations.AddIndex(
            model_name="fanout",
            index=models.Index(
                condition=models.Q(("parent_message_id__isnull", False)),
                fields=["parent_message_id"],
                name="fanout_by_message",
            ),
        ),
        migrations.AddConstraint(
            model_name="fanout",
            constraint=models.UniqueConstraint(
                condition=models.Q(("idempotency_key__isnull", False)),
                fields=("tenant", "idempotency_key"),
                name="fanout_once_per_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="fanout",
            constraint=models.UniqueConstraint(
                condition=models.Q(("parent_run__isnull", False)),
                fields=("parent_run", "dispatch_key"),
                name="fanout_once_per_parent",
            ),
        ),
        migrations.AddConstraint(
            model_name="fanout",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("ended_at", None),
                        (
                            "total__gt",
                            django.db.models.expressions.CombinedExpression(
                                django.db.models.expressions.CombinedExpression(
                                    models.F("completed"), "+", models.F("failed")
                                ),
                                "+",
                                models.F("cancelled"),
                            ),
                        ),
                    ),
                    models.Q(
                        models.Q(("ended_at", None), _negated=True),
                        (
                            "total",
                            django.db.models.expressions.CombinedExpression(
                                django.db.models.expressions.CombinedExpression(
                                    models.F("completed"), "+", models.F("failed")
                                ),
                                "+",
                                models.F("cancelled"),
                            ),
                        ),
                    ),
                    _connector="OR",
                ),
                name="fanout_ends_with_its_last_child",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["fanout", "id"], name="event_by_fanout"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["tenant", "kind", "at"], name="event_by_kind"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("kind", "agent.tool.called")), fields=["run"], name="tool_calls"
            ),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["run"], name="approval_by_run"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["root", "status", "id"], name="approval_by_root"),
        ),
        migrations.AddIndex(
            model_name="approval",
            index=models.Index(fields=["tenant", "status", "id"], name="approval_by_status"),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", "pending")), fields=("run",), name="approval_one_open"
            ),
        ),
        migrations.AddConstraint(
            model_name="approval",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("status__in", ["pending", "withdrawn"]),
                    ("decided_by__isnull", False),
                    _connector="OR",
                ),
                name="approval_names_its_decider",
            ),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(fields=["run"], name="spend_by_run"),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(fields=["tenant", "at"], name="spend_by_time"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(fields=("run", "name"), name="step_once"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "pending")),
                fields=["fanout", "capability", "position"],
                name="run_pending",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "running")), fields=["id"], name="run_running"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("status", "waiting")), fields=["id"], name="run_waiting"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("crashes__gte", 2), ("status", "pending")),
                fields=["id"],
                name="run_isolated",
            ),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("lease_expires_at__isnull", False), ("status", "running")),
                    models.Q(
                        models.Q(("status", "running"), _negated=True), ("lease_expires_at", None)
                    ),
                    _connector="OR",
                ),
                name="run_is_leased_while_running",
            ),
        ),
    ]
