from django.db import models
from django.db.models.functions import Now

from fanout_platform.db.fields import ArrayField


class Chore(models.Model):
    """What a deletion leaves for later. It commits with the deletion, and outlives its tenant."""

    class Store(models.TextChoices):
        POSTGRES = "postgres"
        GRAPH = "graph"

    store = models.TextField(choices=Store)
    due_at = models.DateTimeField(db_default=Now())
    tenant_key = models.BigIntegerField()
    owner = models.JSONField(help_text="How the graph knows the tenant.")
    fanout_keys = ArrayField(models.BigIntegerField(), null=True, help_text="Null is the tenant.")
    fanout_uuids = ArrayField(models.UUIDField(), null=True)

    class Meta:
        db_table = "fanout_chore"
        indexes = [models.Index(name="chore_due", fields=["store", "due_at"])]


class Turn(models.Model):
    """Until when some process is applying retention. The table has one row at most."""

    id = models.BooleanField(primary_key=True, default=True)
    ends_at = models.DateTimeField()

    class Meta:
        db_table = "fanout_retention_turn"
