from django.db import models
from django.db.models import Q

from fanout_apps.fanouts.models.fields import DOLLARS, UNCHECKED, PackedText
from fanout_apps.fanouts.models.run import Run
from fanout_apps.tenants.models import TenantOwned


class CacheEntry(TenantOwned):
    """A copy of an output. It refers to no run, so it outlives the tree that made it."""

    key = models.UUIDField(help_text="A digest of the capability, its code and the input.")
    stored_at = models.DateTimeField()
    expires_at = models.DateTimeField()
    cost_usd = models.DecimalField(help_text="What each hit saves.", **DOLLARS)
    output_bytes = models.IntegerField()
    summary = models.TextField()
    output = PackedText()

    class Meta:
        db_table = "fanout_cache"
        indexes = [
            models.Index(name="cache_by_expiry", fields=["expires_at"]),
            models.Index(name="cache_by_age", fields=["tenant", "stored_at"]),
        ]
        constraints = [models.UniqueConstraint(name="cache_once", fields=["tenant", "key"])]


class CacheMiss(TenantOwned):
    """A run whose output was not in the cache. Among equal ones, one leads and others follow."""

    run = models.OneToOneField(Run, primary_key=True, **UNCHECKED)
    key = models.UUIDField()
    leads = models.BooleanField()
    follows = models.BooleanField()
    keeps = models.BooleanField(help_text="All that it has done so far belongs to this key.")

    class Meta:
        db_table = "fanout_cache_miss"
        indexes = [
            models.Index(
                name="followers_by_key", fields=["tenant", "key", "run"], condition=Q(follows=True)
            ),
            models.Index(name="followers", fields=["run"], condition=Q(follows=True)),
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_leader", fields=["tenant", "key"], condition=Q(leads=True)
            )
        ]
