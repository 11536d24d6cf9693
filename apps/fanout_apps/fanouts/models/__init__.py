from fanout_apps.fanouts.models.cache import CacheEntry, CacheMiss
from fanout_apps.fanouts.models.catalog import (
    Allowance,
    Capability,
    Throttle,
    ThrottledStart,
    Worker,
)
from fanout_apps.fanouts.models.fanout import Fanout, Merge
from fanout_apps.fanouts.models.feed import Feed, FeedPage
from fanout_apps.fanouts.models.history import Event, LogChunk, Outbox, Spend
from fanout_apps.fanouts.models.run import Approval, Run, Step
from fanout_apps.fanouts.models.waits import Signal, Wait

__all__ = [
    "Allowance",
    "Approval",
    "CacheEntry",
    "CacheMiss",
    "Capability",
    "Event",
    "Fanout",
    "Feed",
    "FeedPage",
    "LogChunk",
    "Merge",
    "Outbox",
    "Run",
    "Signal",
    "Spend",
    "Step",
    "Throttle",
    "ThrottledStart",
    "Wait",
    "Worker",
]
