"""Answers that a handler cannot give at once. Each interface finishes them in its own way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic
from uuid import UUID

from fanout_apps.fanouts import ids
from fanout_platform.contracts.base import R


@dataclass(frozen=True)
class Watch(Generic[R]):
    """Call `read` until its reply is `ready`, again whenever the fan-out ends, for `seconds`."""

    fanout: UUID
    seconds: float
    read: Callable[[], R]
    ready: Callable[[R], bool] = attrgetter("finished")


@dataclass(frozen=True)
class Pages(Generic[R]):
    """A stream: some replies, and the way to the rest if there are more."""

    replies: Sequence[R]
    rest: Callable[[], "Pages[R]"] | None
    total: int  # of these replies and the rest, so that a reader can tell a cut from the end


def when_ended(fanout_id: str, seconds: float, read: Callable[[], R]) -> R | Watch[R]:
    uuid = ids.parse_fanout_id(fanout_id)
    return Watch(uuid, seconds, read) if seconds and uuid else read()
