"""Following a fan-out or an execution while it runs."""

from typing import Literal

from pydantic import Field

from fanout_platform.contracts.base import Operation, Reply
from fanout_platform.contracts.fanouts import START, Child, Counts, FanoutRequest, Since
from fanout_platform.contracts.runs import Result
from fanout_platform.contracts.signals import Question
from fanout_platform.errors import FanoutError

MOST_ACTIVE = 50  # of the running children that a `progress` event lists, and of the waiting ones
HEARTBEAT_SECONDS = 15  # many proxies cut a connection that has been silent for a minute
ERROR_EVENT = "error"  # ends a stream that cannot go on. Its data is a problem document.


class WatchRequest(FanoutRequest):
    since: Since = Field(START, description="Go on after the event that had this id.")
    records: bool = Field(False, description="Give whole records in place of summary lines.")


class Progress(Counts):
    """For an execution, the counts are those of all its stages so far."""

    cancelled_children: int
    cost_usd: float
    paused: bool
    running: list[Child] = Field(
        description=f"The first {MOST_ACTIVE}. A summary is what the child last gave ctx.progress."
    )
    waiting: list[Child] = Field(description=f"The first {MOST_ACTIVE}.")
    questions: list[Question] = Field(description="The oldest that runs ask, at any depth.")
    stage: str | None = Field(None, description="An execution's latest stage.")
    failed_below: int = 0
    cached_children: int = 0
    saved_usd: float = 0


class WatchEvent(Reply):
    """A server-sent event."""

    event: Literal["ended", "progress", "finished"]
    id: str = Field(description="To resume after this event, give it as since or Last-Event-ID.")
    data: Child | Result | Progress = Field(
        description="For ended, a Child, or with records a Result. For the others, a Progress."
    )


def since_at(position: int, fanout_id: str) -> str:
    """A position in a fan-out's feed, with enough of its id that no other fan-out takes it."""
    return f"{position}_{fanout_id[4:12]}"


def position_of(since: str, fanout_id: str, length: int) -> int:
    if since == START:
        return 0
    number = since.partition("_")[0]
    if number.isdigit() and int(number) <= length and since == since_at(int(number), fanout_id):
        return int(number)
    raise FanoutError(
        "invalid_request",
        f"since: {since!r} is not a place that {fanout_id} has reached. Pass {START!r}, or a "
        "nextSince or an event's id that it gave.",
    )


WATCH = Operation(
    name="agent.subagent.watch",
    command="watch",
    verb="GET",
    path="/v1/fanouts/{fanout_id}/watch",
    description=(
        "Follow a fan-out or an execution live. The events are ended for each child, progress, "
        "and last finished."
    ),
    request=WatchRequest,
    reply=WatchEvent,
    on_mcp=False,
    live=True,
)

OPERATIONS = (WATCH,)
