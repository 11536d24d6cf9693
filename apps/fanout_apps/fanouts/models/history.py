"""Rows that record what happened."""

from django.db import models
from django.db.models.functions import Now

from fanout_apps.fanouts.models.fanout import Fanout
from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED
from fanout_apps.fanouts.models.run import Run
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.db.fields import ArrayField

# Kinds of event that several apps know.
MODEL_CALLED, MODEL_FAILED = "agent.model.called", "agent.model.failed"
TOOL_CALLED, TOOL_REFUSED = "agent.tool.called", "agent.tool.refused"  # their data has the `tool`
FAILED_OR_LOST = ("agent.attempt.failed", "agent.attempt.lost", "agent.lease.expired")


class Event(TenantOwned):
    kind = models.TextField()
    at = models.DateTimeField(db_default=Now())
    fanout = models.ForeignKey(Fanout, null=True, **UNCHECKED)
    run = models.ForeignKey(Run, null=True, **UNCHECKED)
    attempts = models.IntegerField(null=True)
    worker = models.TextField(null=True)
    cause = models.TextField(null=True)
    data = models.JSONField(null=True)
    traceback = models.TextField(null=True)

    class Meta:
        db_table = "fanout_event"
        indexes = [
            models.Index(name="event_by_fanout", fields=["fanout", "id"]),
            models.Index(name="event_by_kind", fields=["tenant", "kind", "at"]),
            models.Index(name="tool_calls", fields=["run"], condition=models.Q(kind=TOOL_CALLED)),
        ]


class Spend(TenantOwned):
    """One report of usage. The reporter makes the id, so that a repeated report counts once."""

    id = models.UUIDField(primary_key=True)
    run = models.ForeignKey(Run, **UNCHECKED)
    at = models.DateTimeField(db_default=Now())
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cost_usd = models.DecimalField(**DOLLARS)

    class Meta:
        db_table = "fanout_spend"
        indexes = [
            models.Index(name="spend_by_run", fields=["run"]),
            models.Index(name="spend_by_time", fields=["tenant", "at"]),
        ]


class LogChunk(TenantOwned):
    """A stretch of what one attempt printed. A gap between two of them was left out."""

    run = models.ForeignKey(Run, **UNCHECKED)
    attempt = models.IntegerField()
    start = models.BigIntegerField(help_text="How many bytes the attempt had printed before.")
    size = models.IntegerField(help_text="It is 0 for lines that have no newline yet.")
    pieces = models.TextField(help_text="A JSON list of [time, level, text].")
    dropped_attempt = models.IntegerField(null=True, help_text="The last whose log made way.")

    class Meta:
        db_table = "fanout_log"
        constraints = [models.UniqueConstraint(name="log_once", fields=["run", "attempt", "start"])]


class Outbox(TenantOwned):
    """A batch of rows that one consumer has yet to handle. It is deleted once it is handled."""

    consumer = models.TextField()
    keys = ArrayField(models.BigIntegerField())
    created_at = models.DateTimeField(db_default=Now())
    due_at = models.DateTimeField(db_default=Now())
    failures = models.IntegerField(db_default=0)

    class Meta:
        db_table = "fanout_outbox"
        indexes = [models.Index(name="outbox_due", fields=["consumer", "due_at"])]
