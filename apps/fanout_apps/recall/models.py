"""Runs point to their summary by its digest, so equal summaries share one vector and its terms."""

from django.db import models
from pgvector.django import HalfVectorField

from fanout_apps.fanouts.models import Run
from fanout_apps.fanouts.models.fields import UNCHECKED
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.db.fields import ArrayField


class Space(TenantOwned):
    """One tenant's vectors from one model."""

    model = models.TextField()
    dimensions = models.IntegerField()
    superseded = models.BooleanField(db_default=False)  # see upgrading.py

    class Meta:
        db_table = "fanout_recall_space"
        constraints = [models.UniqueConstraint(name="space_once", fields=["tenant", "model"])]


class Embedding(TenantOwned):
    space = models.ForeignKey(Space, **UNCHECKED)
    digest = models.UUIDField()
    vector = HalfVectorField()

    class Meta:
        db_table = "fanout_recall_embedding"
        constraints = [models.UniqueConstraint(name="embedded_once", fields=["space", "digest"])]


class Terms(TenantOwned):
    """The words and names of one summary: see words.py. A migration gives them a GIN index."""

    digest = models.UUIDField()
    terms = ArrayField(models.TextField())

    class Meta:
        db_table = "fanout_recall_terms"
        constraints = [models.UniqueConstraint(name="terms_once", fields=["tenant", "digest"])]


class Recallable(TenantOwned):
    run = models.OneToOneField(Run, primary_key=True, **UNCHECKED)
    digest = models.UUIDField()

    class Meta:
        db_table = "fanout_recall_run"
        indexes = [models.Index(name="recallable_by_digest", fields=["tenant", "digest", "run"])]
