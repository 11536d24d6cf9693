"""What the cache has saved in a tree."""

from typing import Any

from django.db.models import Q, Sum

from fanout_apps.fanouts.models import Fanout


def savings(fanout: Fanout) -> dict[str, Any]:
    """The fields `cached_children` and `saved_usd`, or none if there was no hit.

    Like its cost, the money covers all that is below it. An execution's children are its stages'.
    """
    own, total, dollars = fanout.cached, fanout.cached, fanout.saved_usd
    if fanout.descendants > fanout.total:
        children = Q(depth=max(fanout.depth, 1)) & (Q(id=fanout.id) | ~Q(dispatch_key=None))
        sums = fanout.subtree().aggregate(
            own=Sum("cached", filter=children, default=0),
            total=Sum("cached", default=0),
            dollars=Sum("saved_usd", default=0),
        )
        own, total, dollars = sums["own"], sums["total"], sums["dollars"]
    return {"cached_children": own, "saved_usd": float(dollars)} if total else {}
