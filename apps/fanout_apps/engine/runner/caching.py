"""What an attempt of a cached capability does before its function is called, and after."""

import asyncio
import math
from contextlib import suppress

from fanout_apps.engine.runner.attempt import Attempt
from fanout_apps.engine.runner.backend import FencedBackend
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking
from fanout_platform.data import payloads
from fanout_platform.sdk.caching import CacheKey
from fanout_platform.sdk.entries import CheckCache, OfferOutput
from fanout_platform.sdk.outcomes import POINTER, is_pointer


def is_needless(attempt: Attempt) -> bool:
    """Whether the cache has completed the run, or parked it behind an equal one."""
    if key := attempt.capability.key_for(attempt.input):
        if not FencedBackend(attempt).append(CheckCache(*key)):
            return True
        attempt.cache_key = key
    return False


async def ais_needless(attempt: Attempt) -> bool:
    if key := await _akey(attempt):
        if not await FencedBackend(attempt).aappend(CheckCache(*key)):
            return True
        attempt.cache_key = key
    return False


def nothing_to_settle(attempt: Attempt) -> Outcome:
    """The attempt is no longer its run's, so settling this changes nothing."""
    return Parking(attempt.run, attempt.number, None)


def offer(attempt: Attempt, outcome: Outcome) -> None:
    """The outcome stands, whatever goes wrong here. The sweeper then sees to any followers."""
    with suppress(BaseException):
        key = attempt.cache_key
        if type(outcome) is Completion and attempt.capability.cache_key:
            key = attempt.capability.key_for(attempt.input)
        if entry := _offer(attempt, outcome, key):
            attempt.deadline = math.inf  # its code has ended, so an outage must not time it out
            FencedBackend(attempt).append(entry)


async def aoffer(attempt: Attempt, outcome: Outcome) -> None:
    with suppress(BaseException):
        key = attempt.cache_key
        if type(outcome) is Completion and attempt.capability.cache_key:
            key = await _akey(attempt)
        if entry := _offer(attempt, outcome, key):
            attempt.deadline = math.inf
            await FencedBackend(attempt).aappend(entry)


def _offer(attempt: Attempt, outcome: Outcome, key: CacheKey | None) -> OfferOutput | None:
    """`key` is what it is by now. If its file changed during the run, the output fits neither."""
    if isinstance(outcome, Completion):
        if key and key == attempt.cache_key and not _delegates(outcome.output):
            return OfferOutput(*key, outcome.output, outcome.summary)
        return OfferOutput()
    if isinstance(outcome, Parking):
        gives_up = outcome.output is not None
        return OfferOutput(gives_up=gives_up) if gives_up or outcome.waits else None
    may_try_again = outcome.kind is Kind.RAISED and attempt.capability.retries
    return None if may_try_again or outcome.kind is Kind.DEFERRED else OfferOutput()


def _delegates(output: str) -> bool:
    """Such an output points to a fan-out, which may be pruned."""
    return POINTER in output and is_pointer(payloads.loads(output))


async def _akey(attempt: Attempt) -> CacheKey | None:
    capability = attempt.capability
    if (
        capability.cache_key
        and capability.caching
        and capability.caching.may_apply_to(attempt.input)
    ):
        return await asyncio.to_thread(capability.key_for, attempt.input)
    return capability.key_for(attempt.input)
