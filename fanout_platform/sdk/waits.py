"""An attempt's sleeps and receives: telling them apart across replays, and reading their ends."""

from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple

from fanout_platform.contracts.signals import misfit
from fanout_platform.data import payloads
from fanout_platform.data.durations import as_seconds
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.entries import NO_VALUE, WAIT_PREFIX, Entry, Pause, Refuse, Wait

LONGEST_NAME, LONGEST_PROMPT = 255, 10_000
MAX_SCHEMA_BYTES = payloads.MB
# Parking would stretch a very short sleep to the next sweep, so a few are slept in place.
SHORT_SLEEP_SECONDS, MOST_SECONDS_IN_PLACE = 0.05, 0.5


class Blocked(NamedTuple):
    """A wait that has not ended."""

    key: int


def sleeping(seconds: float | timedelta, key: str) -> Wait:
    _check_text(key, "A sleep's key", LONGEST_NAME)
    return Wait(key, as_seconds(seconds, "sleep"), is_sleep=True)


def receiving(name: str, timeout: float | timedelta | None, kind: Any, prompt: str | None) -> Wait:
    _check_text(name, "A signal's name", LONGEST_NAME)
    wait = Wait(name, None if timeout is None else as_seconds(timeout, "timeout"))
    if prompt is not None:
        # A prompt often quotes a model or a document, so what cannot be stored is replaced.
        wait.prompt = clip(prompt, len(prompt)) if isinstance(prompt, str) else prompt
        _check_text(wait.prompt, "A prompt", LONGEST_PROMPT)
    if kind is not None:
        from fanout_platform.data.schemas import schema_of

        wait.schema = payloads.serialize(schema_of(kind), "The type's schema", MAX_SCHEMA_BYTES)
    return wait


def _check_text(text: object, what: str, longest: int) -> None:
    if not (text and isinstance(text, str) and text == clip(text, longest)):
        raise ValueError(f"{what} must be text of 1 to {longest:,} characters.")


class Waits:
    def __init__(self) -> None:
        self._calls: Counter[tuple[bool, str, str]] = Counter()
        self._under_way: dict[Wait, str] = {}  # with what each is within
        self._slept = 0.0

    @contextmanager
    def placing(self, wait: Wait, within: str) -> Iterator[None]:
        """Give a wait the place by which every attempt knows it: the nth call with its name.

        A replay skips a stored step, so the calls `within` each step are counted apart.
        """
        self._check_unambiguous(wait, within)
        self._calls[call := (wait.is_sleep, wait.name, within)] += 1
        kind = "sleep" if wait.is_sleep else "receive"
        wait.place = f"{kind} {self._calls[call]} {len(wait.name)} {wait.name}{within}"
        self._under_way[wait] = within
        try:
            yield
        finally:
            del self._under_way[wait]

    def _check_unambiguous(self, wait: Wait, within: str) -> None:
        """Tasks may come in another order on a replay, and would then swap their places."""
        for other, others_within in self._under_way.copy().items():
            if (other.is_sleep, other.name) != (wait.is_sleep, wait.name):
                continue
            if wait.is_sleep and within == others_within:
                cause = f"Two sleeps at once have the key {wait.name!r}. Give each its own key."
                raise FanoutError("duplicate_key", cause)
            if (other.prompt, other.schema) != (wait.prompt, wait.schema):
                raise FanoutError(
                    "duplicate_key",
                    f"Two receives at once ask different things under the name {wait.name!r}. "
                    "Give each its own name.",
                )

    def outcome(
        self, wait: Wait, kind: Any, stored: Mapping[str, str]
    ) -> Generator[tuple[Entry[Any]], Any, Any]:
        """What the call gives, or `Blocked`. `stored` has the waits that ended before a replay."""
        value = stored.get(WAIT_PREFIX + wait.place)
        while True:
            if not value:
                key, value, seconds_left = yield (wait,)
                if not value:
                    slept = wait.is_sleep and (yield from self._sleep_in_place(seconds_left))
                    return None if slept else Blocked(key)
            if wait.is_sleep:
                return None
            if value == NO_VALUE:
                raise TimeoutError(f"No signal {wait.name!r} came within {wait.seconds or 0:g} s.")
            try:
                return _read(value, wait.schema, kind)
            except _Misfit as cause:
                # It came before the run had said what it wants, or only a validator objects.
                if not (yield (Refuse(wait.place, clip(str(cause))),)):
                    raise FanoutError(
                        "replay_mismatch",
                        f"An earlier attempt received the signal {wait.name!r}, but now its "
                        f"{cause}. Keep the type able to read what runs have received.",
                    ) from None
                value = None

    def _sleep_in_place(self, seconds: float) -> Generator[tuple[Entry[Any]], Any, bool]:
        if seconds > SHORT_SLEEP_SECONDS or self._slept >= MOST_SECONDS_IN_PLACE:
            return False
        self._slept += seconds
        return bool((yield (Pause(seconds),)))


class _Misfit(Exception):
    pass


def _read(value: str, schema: str | None, kind: Any) -> Any:
    if schema is None:
        return payloads.loads(value)
    from fanout_platform.data.values import read_typed

    if cause := misfit(schema, value):
        raise _Misfit(cause)
    try:
        return read_typed(value, kind)
    except payloads.Unfit as error:
        place = payloads.spell_path(error.path)
        raise _Misfit(f"value{place} {error.verdict}: {error.cause}") from None
