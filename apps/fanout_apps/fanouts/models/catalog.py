"""What workers offer.

A row with no tenant is the installation's, which all tenants share. The others are those of remote
workers, and exist for their one tenant.
"""

from collections import Counter
from datetime import timedelta
from itertools import chain
from typing import ClassVar

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from fanout_apps.fanouts.models.fields import UNCHECKED
from fanout_apps.tenants.models import Tenant
from fanout_platform.db.fields import ArrayField


class Throttle(models.Model):
    """The limits that capabilities with one `limit_key` share."""

    tenant = models.ForeignKey(Tenant, null=True, **UNCHECKED)
    key = models.TextField(unique=True)  # a tenant's starts with the tenant's name
    concurrency = models.IntegerField(null=True)
    rate_starts = models.IntegerField(null=True)
    rate_seconds = models.IntegerField(null=True)
    hold_until = models.DateTimeField(null=True)
    allowance = models.ForeignKey("Allowance", null=True, **UNCHECKED)

    class Meta:
        db_table = "fanout_throttle"

    def __str__(self) -> str:
        return self.key


class ThrottledStart(models.Model):
    """A batch of starts, kept for as long as it counts against a rate."""

    throttle = models.ForeignKey(Throttle, models.CASCADE, related_name="+")
    at = models.DateTimeField()
    count = models.IntegerField()

    class Meta:
        db_table = "fanout_throttled_start"


class Allowance(models.Model):
    """A token rate. A limit key has its own, except that all agents share one."""

    owner = models.OneToOneField(Throttle, models.CASCADE, primary_key=True, related_name="+")
    tokens = models.IntegerField()
    seconds = models.IntegerField()
    ledger = models.TextField(default="{}", help_text="What counts against it, as JSON.")

    class Meta:
        db_table = "fanout_allowance"


class Capability(models.Model):
    id = models.AutoField(primary_key=True)
    tenant = models.ForeignKey(Tenant, null=True, **UNCHECKED)
    name = models.TextField()
    description = models.TextField()
    input_schema = models.TextField()
    output_schema = models.TextField(db_default="{}")
    timeout = models.FloatField()
    max_attempts = models.IntegerField()
    retries = models.IntegerField()
    concurrency = models.IntegerField(null=True)
    rate = models.TextField(null=True)
    token_rate = models.TextField(null=True)
    throttle = models.ForeignKey(Throttle, models.PROTECT, related_name="capabilities")
    read_only = models.BooleanField()
    requires_approval = models.BooleanField()
    recall = models.BooleanField()
    cache_edition = models.TextField(null=True, help_text="A digest of its code and its cache.")
    cache_per_task = models.BooleanField(db_default=False)
    published_at = models.DateTimeField()

    class Meta:
        db_table = "fanout_capability"
        verbose_name_plural = "capabilities"
        constraints = [
            models.UniqueConstraint(
                name="capability_once", fields=["name"], condition=Q(tenant=None)
            ),
            models.UniqueConstraint(name="capability_once_each", fields=["tenant", "name"]),
        ]

    def __str__(self) -> str:
        return self.name


def _heard_lately() -> Q:
    return Q(seen_at__gt=Now() - timedelta(seconds=settings.FANOUT_LEASE_SECONDS))


class Workers(models.Manager["Worker"]):
    def lost(self) -> models.QuerySet["Worker"]:
        """Those that fell silent in the last hour without saying that they had stopped."""
        return self.filter(~_heard_lately(), ended_at=None, seen_at__gt=Now() - timedelta(hours=1))


class LiveWorkers(models.Manager["Worker"]):
    def get_queryset(self) -> models.QuerySet["Worker"]:
        return super().get_queryset().filter(_heard_lately(), ended_at=None)

    def offers(self) -> Counter[int]:
        """How many workers have each capability, by its id."""
        return Counter(chain.from_iterable(self.values_list("capability_ids", flat=True)))


class Worker(models.Model):
    """One worker process. Its id is random, because hosts and pids repeat."""

    id = models.UUIDField(primary_key=True)
    name = models.TextField(help_text="HOST:PID")
    capability_ids = ArrayField(models.IntegerField())
    cache_editions = models.JSONField(null=True, help_text="Of what it caches, by capability id.")
    slots = models.IntegerField()
    started_at = models.DateTimeField(db_default=Now())
    seen_at = models.DateTimeField(db_default=Now())
    ended_at = models.DateTimeField(null=True)
    crash = models.TextField(null=True, help_text="How it ended, if it crashed.")

    # Only a remote worker has these.
    tenant = models.ForeignKey(Tenant, null=True, **UNCHECKED)
    key_id = models.TextField(null=True, help_text="The only key that may act as it.")
    gated_ids = ArrayField(models.IntegerField(), null=True, help_text="They need an approval.")
    isolated = models.BooleanField(db_default=False)
    last_claim = models.BigIntegerField(db_default=0, help_text="Its number, which only rises.")

    objects: ClassVar[Workers] = Workers()
    live: ClassVar[LiveWorkers] = LiveWorkers()

    class Meta:
        db_table = "fanout_worker"

    def __str__(self) -> str:
        return self.name
