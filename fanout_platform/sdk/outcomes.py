"""What a capability raises or returns to end an attempt, in a worker and in `testing` alike."""

import re
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError
from fanout_platform.observability.masking import mask

MAX_DEFERRALS = 100
LONGEST_DEFERRAL_SECONDS = 365 * 24 * 3600
POINTER = "delegatedFanoutId"  # an output with this key hands the run's outcome to a fan-out
DELEGATED_SAMPLES = 20
LONGEST_ERROR = 8000
LONGEST_TRACEBACK = 16000
TASK_GROUP_MESSAGE = "unhandled errors in a TaskGroup"  # asyncio's and anyio's
FRAME = re.compile(r'^[ |]+File "([^"\n]*?)([^"\n/]{1,80})", line (\d{1,9}), in (.{1,80})$', re.M)
RUNNERS = re.compile(r"/fanout_(apps|platform)/|/lib/python[\d.]+/(?!\w+-packages/)")


class Retry(Exception):
    """Put this run back for `after` seconds, without spending a try.

    With `hold`, every run under the same `limit_key` waits too.
    """

    def __init__(self, after: float = 1, *, hold: bool = False) -> None:
        if not 0 <= after <= LONGEST_DEFERRAL_SECONDS:
            raise ValueError(f"Retry takes from 0 seconds to a year, not after={after!r}")
        super().__init__(f"retry after {after:g} s")
        self.after = after
        self.hold = hold


class Fail(Exception):
    """Fail this run at once, whatever its `retries`. The reason becomes its error."""

    def __init__(self, reason: str = "The run gave up.") -> None:
        super().__init__(reason)


class Parked(BaseException):
    """Unwinds a run that has to wait. `except Exception` lets it pass.

    The run goes on when the fan-out or approval that is `awaited` ends, or any of its `waits` does.
    """

    def __init__(self, awaited: str, waits: tuple[int, ...] = ()) -> None:
        super().__init__(awaited)
        self.awaited, self.waits = awaited, waits


def is_pointer(output: Any) -> bool:
    return isinstance(output, dict) and POINTER in output


def delegated_summary(
    status: str, completed: int, total: int, samples: Iterable[str | None]
) -> str:
    """`samples` are the summaries of the first children that succeeded, or else of any."""
    shown = "; ".join(filter(None, samples))
    return clip(f"Delegated, {status}: {completed} of {total} succeeded. {shown}".strip())


def signal_in(error: BaseException) -> BaseException:
    """Unwrap a task group's exceptions: to a `Fail` if there is one, or else to the first if all
    are `Parked` or `Retry`. Any other group is an ordinary error.
    """
    if not isinstance(error, BaseExceptionGroup):
        return error
    if failures := error.subgroup(Fail):
        return signal_in(failures.exceptions[0])
    return error if error.split((Parked, Retry))[1] else signal_in(error.exceptions[0])


def cause_of(error: BaseException) -> str:
    """A failed run's error, as its caller reads it."""
    return clip(mask(_describe(error)), LONGEST_ERROR)


def traceback_of(error: BaseException) -> str:
    return clip(mask("".join(traceback.format_exception(error))), LONGEST_TRACEBACK)


def place_in(traceback: str) -> str | None:
    """Where a traceback last passed through the user's own code, or else through a library."""
    frames = [each for each in FRAME.findall(traceback) if not RUNNERS.search(each[0])]
    own = [each for each in frames if "-packages/" not in each[0]]
    return "{1}:{2} in {3}".format(*(own or frames)[-1]) if frames else None


def _describe(error: BaseException) -> str:
    if isinstance(error, FanoutError | Fail):  # its text says more than its class
        return str(error)
    if isinstance(error, BaseExceptionGroup) and (causes := Counter(_inner_causes(error))):
        listed = "; ".join(f"{c} ({n} times)" if n > 1 else c for c, n in causes.items())
        if error.message != TASK_GROUP_MESSAGE:
            return f"{type(error).__name__}: {error.message}: {listed}"
        return listed if len(causes) == 1 else f"{type(error).__name__}: {listed}"
    cause = "".join(traceback.format_exception_only(error)).strip()
    return cause.removeprefix(f"{type(error).__module__}.")


def _inner_causes(group: BaseExceptionGroup[Any]) -> Iterator[str]:
    for error in group.exceptions:
        if isinstance(error, BaseExceptionGroup):
            yield from _inner_causes(error)
        elif not isinstance(error, Parked | Retry):
            yield _describe(error)
