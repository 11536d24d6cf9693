"""Calling user code, and turning whatever it does into an outcome."""

from typing import Any

from django import db

from fanout_apps.engine import observing
from fanout_apps.engine.runner import caching
from fanout_apps.engine.runner.attempt import Attempt, Pointing
from fanout_apps.engine.runner.backend import FencedBackend, context_of
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.transitions import delegation
from fanout_apps.fanouts.transitions.settle import Completion, Kind, Outcome, Parking, Setback
from fanout_platform.data import payloads
from fanout_platform.data.summaries import summarize
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.outcomes import (
    Fail,
    Parked,
    Retry,
    cause_of,
    is_pointer,
    signal_in,
    traceback_of,
)


async def run_async(attempt: Attempt) -> Outcome:
    try:
        observing.begin(attempt)
        if _checks_approval(attempt):
            backend = FencedBackend(attempt)
            await backend.in_thread(backend.check_approved)
        if attempt.capability.caching and await caching.ais_needless(attempt):
            return caching.nothing_to_settle(attempt)
        output = await _call(attempt)
        outcome = _conclude(attempt, output)
        if type(outcome) is Pointing:
            outcome = await FencedBackend(attempt).in_thread(follow_pointer, attempt, outcome)
    except BaseException as error:  # SystemExit and CancelledError are only this run's, too
        outcome = _raised(attempt, error)
    if attempt.cache_key:
        await caching.aoffer(attempt, outcome)
    return outcome


def run_blocking(attempt: Attempt) -> Outcome:
    try:
        observing.begin(attempt)
        if attempt.delegated_to:
            backend = FencedBackend(attempt)
            return backend.call(delegation.resolve, backend.key, attempt.delegated_to)
        if _checks_approval(attempt):
            FencedBackend(attempt).check_approved()
        if attempt.capability.caching and caching.is_needless(attempt):
            return caching.nothing_to_settle(attempt)
        output = _call(attempt)
        outcome = _conclude(attempt, output)
        outcome = follow_pointer(attempt, outcome) if type(outcome) is Pointing else outcome
    except BaseException as error:
        outcome = _raised(attempt, error)
    finally:
        db.connections.close_all()  # a capability may have used its own models
    if attempt.cache_key:
        caching.offer(attempt, outcome)
        db.connections.close_all()
    return outcome


def _call(attempt: Attempt) -> Any:
    if attempt.capability.context_parameter:
        attempt.context = context_of(attempt)
    return attempt.capability.call(payloads.loads(attempt.input), attempt.context)


def _conclude(attempt: Attempt, output: Any) -> Outcome:
    if attempt.interruption:
        return _raised(attempt, attempt.interruption)
    try:
        text = attempt.capability.serialize_output(output)
    except FanoutError as refusal:
        return Setback(attempt.run, attempt.number, Kind.INVALID, cause_of(refusal))
    if not isinstance(output, (dict, str, list)):  # a model's summary is in its JSON form
        output = payloads.loads(text)
    kind = Pointing if is_pointer(output) and not attempt.store.is_remote else Completion
    return kind(attempt.run, attempt.number, text, summarize(output, text))


def _raised(attempt: Attempt, error: BaseException) -> Outcome:
    error = attempt.interruption or signal_in(error)
    if isinstance(error, Parked):
        awaited = ids.parse_uuid("(?:fan|apr)", error.awaited)
        if awaited or error.waits:
            return Parking(attempt.run, attempt.number, awaited, waits=error.waits)
    if isinstance(error, Retry):
        return Setback(
            attempt.run, attempt.number, Kind.DEFERRED, str(error), error.after, hold=error.hold
        )
    return Setback(
        attempt.run,
        attempt.number,
        Kind.FAILED if isinstance(error, Fail) else Kind.RAISED,
        cause_of(error),
        traceback=traceback_of(error),
    )


def _checks_approval(attempt: Attempt) -> bool:
    return attempt.capability.requires_approval and not attempt.store.is_remote


def follow_pointer(attempt: Attempt, done: Pointing) -> Outcome:
    return FencedBackend(attempt).call(delegation.follow_pointer, Completion(*done))
