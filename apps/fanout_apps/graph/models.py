from django.db import models


class Gap(models.Model):
    """The lowest run that ended while there was no Neo4j. The table has one row at most."""

    id = models.BooleanField(primary_key=True, default=True)
    first_run_key = models.BigIntegerField()

    class Meta:
        db_table = "fanout_graph_gap"


class Use(models.Model):
    """One row, from the first time that anything is projected: a Neo4j may hold nodes of ours."""

    id = models.BooleanField(primary_key=True, default=True)

    class Meta:
        db_table = "fanout_graph_use"
