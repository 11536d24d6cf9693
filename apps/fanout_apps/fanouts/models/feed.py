"""The order in which children ended. Only work that someone has followed or retried has one."""

from django.db import models

from fanout_apps.fanouts.models.fanout import Fanout
from fanout_apps.fanouts.models.fields import UNCHECKED, KeyRanges
from fanout_apps.tenants.models import TenantOwned
from fanout_platform.db.fields import ArrayField


class Feed(TenantOwned):
    """How far a fan-out's endings have been given positions. An execution's has its stages'."""

    fanout = models.OneToOneField(Fanout, primary_key=True, **UNCHECKED)
    length = models.IntegerField(help_text="The last position. Every change raises it.")
    listed = KeyRanges(help_text="The runs that have a position.")

    class Meta:
        db_table = "fanout_feed"


class FeedPage(TenantOwned):
    """The runs at consecutive positions of a feed."""

    fanout = models.ForeignKey(Fanout, **UNCHECKED)
    last_position = models.IntegerField()
    keys = ArrayField(models.BigIntegerField(null=True), help_text="Empty where one was retried.")

    class Meta:
        db_table = "fanout_feed_page"
        constraints = [
            models.UniqueConstraint(name="feed_page_once", fields=["fanout", "last_position"])
        ]
