"""A fan-out's feed: its children in the order in which they ended, each at a lasting position.

Readers write the feed, so settling does nothing for it and work that nobody follows pays nothing.
A reader that finds the counters ahead of the feed appends the missing children. It makes no
difference what ended them, or which release did.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries.lookups import find_fanout
from fanout_apps.fanouts.queries.status import counts
from fanout_apps.fanouts.statements import SQL
from fanout_platform.contracts.watching import position_of, since_at
from fanout_platform.db.connections import in_transaction
from fanout_platform.db.transactions import on_own_connection
from fanout_platform.errors import NotFound

T = TypeVar("T")


class Entry(NamedTuple):
    position: int
    id: int
    stage: str | None  # in an execution
    size: int  # of its input and its output


class Stretch(NamedTuple):
    """Some of a feed. If the fan-out has ended and there is no `more`, nothing can follow it."""

    fanout: Fanout
    entries: list[Entry]
    since: str  # where the next read starts
    more: bool

    def within(self, most_bytes: int, fanout_id: str) -> "Stretch":
        """Its start, for a reader of whole records."""
        entries = self.entries[: fitting((each.size for each in self.entries), most_bytes)]
        if len(entries) == len(self.entries):
            return self
        return Stretch(self.fanout, entries, since_at(entries[-1].position, fanout_id), more=True)


class Followed(NamedTuple):
    """The fan-out itself, or one of an execution's stages."""

    name: str | None
    total: int
    completed: int
    failed: int
    cancelled: int
    active: list[int]  # the keys of its first running and waiting children

    @property
    def is_open(self) -> bool:
        return self.completed + self.failed + self.cancelled < self.total


def read_feed(fanout_id: str, since: str, limit: int, status: str | None = None) -> Stretch:
    while True:
        fanout = find_fanout(fanout_id)
        if fanout.ended_at and not fanout.depth and any(each.is_open for each in followed(fanout)):
            # A stopped execution can end before its stages do. Its followers must wait for them.
            fanout.ended_at, fanout.status = None, "running"
        [length] = SQL.column("extend_feed", int, fanout=fanout.id)
        if length is None:
            continue
        after = position_of(since, fanout_id, length)
        wanted = {"after": after, "length": length, "status": status, "limit": limit + 1}
        found = SQL.rows("feed_entries", Entry, fanout=fanout.id, **wanted)
        # A retry may have taken entries out meanwhile, and the fan-out would then seem complete.
        if not fanout.ended_at or find_fanout(fanout_id).ended_at == fanout.ended_at:
            more = len(found) > limit
            reached = found[limit - 1].position if more else length
            return Stretch(fanout, found[:limit], since_at(reached, fanout_id), more)


def fitting(sizes: Iterable[int], most_bytes: int) -> int:
    """How many of these records make a page. The first always does."""
    return sum(n == 0 or size <= most_bytes for n, size in enumerate(accumulate(sizes)))


def unlist(fanout: Fanout, keys: list[int], root: Fanout) -> None:
    """Call this in the transaction that reopens these children."""
    feeds = [root.id, fanout.id] if (root.depth, fanout.depth) == (0, 1) else [fanout.id]
    SQL.run("unlist", feeds=feeds, tenant=fanout.tenant_id, keys=keys)
    SQL.run("blank_unlisted", feeds=feeds)


def committing(read: Callable[..., T], *arguments: Any) -> T:
    """Call a function that reads a feed, outside any transaction of the caller's.

    That transaction would keep the feed locked, and could roll back positions that were given
    out. Work that only it can see is not found from outside, and is nobody else's yet.
    """
    if in_transaction():
        with suppress(NotFound), on_own_connection():
            return read(*arguments)
    return read(*arguments)


def followed(fanout: Fanout, most_active: int = 0) -> list[Followed]:
    return SQL.rows("followed_counts", Followed, fanout=fanout.id, most=most_active)


def followed_counts(fanout: Fanout, parts: list[Followed]) -> dict[str, Any]:
    return counts(fanout) | {
        "total_children": sum(each.total for each in parts),
        "completed_children": sum(each.completed for each in parts),
        "failed_children": sum(each.failed for each in parts),
        "cancelled_children": sum(each.cancelled for each in parts),
    }
