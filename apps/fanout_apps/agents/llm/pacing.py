"""Holding model requests back across all workers: for their rates, and after a refusal."""

import asyncio
from datetime import timedelta
from uuid import UUID

from django.db.models import F
from django.db.models.functions import Greatest, Now

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm.options import limit_key, model_rate, token_rate
from fanout_apps.fanouts.models import Throttle, ThrottledStart
from fanout_apps.fanouts.statements import database_time
from fanout_apps.fanouts.transitions.token_rate import ask_to_call
from fanout_platform import Retry
from fanout_platform.db.transactions import Lock, locked

# The rate of a limit key counts starts of runs, so requests are counted under a key of their own.
REQUESTS_KEY = "agent.model requests"
# Up to this long, waiting in the slot is cheaper than giving it up and resuming later.
LONGEST_WAIT_SECONDS = 60
# However long a 429 asks to wait, other runs try again after this long, since refusals are free.
LONGEST_HOLD_SECONDS = 600
# A call that gives up its slot loses its place in line, so it stays for a whole minute's tokens.
LONGEST_TOKEN_WAIT_SECONDS = 65
ASK_SECONDS = 0.2

# A process's calls wait for tokens in turn, so that only the first of them asks the database.
_asking = asyncio.Lock()


async def wait_for_tokens(journal: Journal, model: str, call: UUID, request_bytes: int) -> None:
    """Wait until FANOUT_MODEL_TOKEN_RATE has room for this call, and book it."""
    if not token_rate():
        return
    capability = journal.backend.attempt.lane.capability_id
    while True:
        await _wait_out_hold(journal, model)
        async with _asking:
            while not await journal.backend.in_batch(_seconds_held, model):
                room = await journal.query(
                    ask_to_call, capability, journal.key, call, request_bytes
                )
                if room.starts:
                    return
                if room.opens_in > LONGEST_TOKEN_WAIT_SECONDS:
                    raise Retry(after=room.opens_in)
                # An answer that is shorter than expected makes room sooner than foreseen.
                await asyncio.sleep(min(room.opens_in or ASK_SECONDS, ASK_SECONDS))


async def wait_for_turn(journal: Journal, model: str) -> None:
    while True:
        await _wait_out_hold(journal, model)
        if not (rate := model_rate()) or not (wait := await journal.query(_book, *rate)):
            return
        await _sleep_or_defer(wait)
        if not await journal.backend.in_batch(_seconds_held, model):
            return


def hold(model: str, seconds: float) -> None:
    throttle, _ = Throttle.objects.get_or_create(key=limit_key(model))
    until = database_time() + timedelta(seconds=min(seconds, LONGEST_HOLD_SECONDS))
    Throttle.objects.filter(id=throttle.id).update(hold_until=Greatest("hold_until", until))


async def _wait_out_hold(journal: Journal, model: str) -> None:
    while wait := await journal.backend.in_batch(_seconds_held, model):
        await _sleep_or_defer(wait)


async def _sleep_or_defer(seconds: float) -> None:
    if seconds > LONGEST_WAIT_SECONDS:
        raise Retry(after=seconds)
    await asyncio.sleep(seconds)


def _seconds_held(models: list[str]) -> list[float]:
    held = Throttle.objects.filter(key__in=set(map(limit_key, models)), hold_until__gt=Now())
    left = dict(held.values_list("key", F("hold_until") - Now()))
    return [left.get(limit_key(each), timedelta()).total_seconds() for each in models]


def _book(requests: int, seconds: int) -> float:
    """Book the rate's next free start, unless it is too far off, and give the wait until it."""
    throttle, _ = Throttle.objects.get_or_create(key=REQUESTS_KEY)
    with locked((Lock.THROTTLE, throttle.id)):
        now, period = database_time(), timedelta(seconds=seconds)
        booked = ThrottledStart.objects.filter(throttle=throttle)
        booked.filter(at__lte=now - period).delete()
        blocking = booked.order_by("-at").values_list("at", flat=True)[requests - 1 : requests]
        at = max([now, *(each + period for each in blocking)])
        if (wait := (at - now).total_seconds()) <= LONGEST_WAIT_SECONDS:
            ThrottledStart.objects.create(throttle=throttle, at=at, count=1)
        return wait
