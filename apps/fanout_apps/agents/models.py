from django.db import models
from django.db.models.functions import Now

from fanout_apps.fanouts.models import Fanout, Run
from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.db.fields import ArrayField


class Meter(TenantOwned):
    """The budget of one run and of everything below it. It outlives attempts."""

    run = models.OneToOneField(Run, primary_key=True, **UNCHECKED)
    owner = models.TextField(help_text="Whose budget it is, for messages.")
    max_turns = models.IntegerField(null=True)
    max_wallclock_seconds = models.FloatField(null=True)
    max_cost_usd = models.DecimalField(null=True, **DOLLARS)
    turns = models.IntegerField(db_default=0)
    failures = models.IntegerField(db_default=0, help_text="Of its own model calls, in a row.")
    refusals = models.IntegerField(db_default=0, help_text="The 429s since its last answer.")
    started_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "fanout_meter"


class Reservation(TenantOwned):
    """The worst case of a model call that has not answered. If it never does, this stays."""

    id = models.UUIDField(primary_key=True)
    root = models.ForeignKey(Fanout, **UNCHECKED)
    run = models.ForeignKey(Run, **UNCHECKED)
    attempt = models.IntegerField()
    lineage = ArrayField(models.BigIntegerField(), help_text="The run and those above it.")
    cost_usd = models.DecimalField(**DOLLARS)

    class Meta:
        db_table = "fanout_reservation"
        indexes = [models.Index(name="reservation_by_root", fields=["root"])]


class Change(TenantOwned):
    """An approved call, written down before it is made, so that it is never made again."""

    class Status(models.TextChoices):
        STARTED = "started"
        APPLIED = "applied"
        FAILED = "failed"
        UNKNOWN = "unknown", "Unknown, and passed by an operator"

    root = models.ForeignKey(Fanout, **UNCHECKED)
    run = models.ForeignKey(Run, **UNCHECKED)
    digest = models.TextField(help_text="Of the call, and of its place among equal ones.")
    claim = models.UUIDField(help_text="Known only to the attempt that may make the call.")
    status = models.TextField(choices=Status, default=Status.STARTED)
    result = models.TextField(null=True)

    class Meta:
        db_table = "fanout_change"
        constraints = [models.UniqueConstraint(name="change_once", fields=["root", "digest"])]
