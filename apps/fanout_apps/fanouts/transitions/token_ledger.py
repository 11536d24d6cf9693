"""The arithmetic of a token rate: what has been used, what is in flight, and what may start.

Providers count with a sliding window or with a token bucket, and a start here must fit both. The
window keeps any period's tokens under the limit. The bucket is small, so it spreads starts over the
period, and it carries the debt of a run that was larger than the whole limit.

Tokens count from the start of the attempt or call that used them. Times are the database's.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple
from uuid import UUID

# Shares of the limit.
BURST = 0.1  # may start at once
USUAL_MARGIN = 0.08  # is the most that is kept free for surprises, unless single runs are larger
UNKNOWN = 0.05  # is the guess for a flight that lasts far longer than any before it
LARGEST_DEBT = 10  # so that one absurd report does not stop all work for days
# Shares of the period.
SLICE = 0.005  # what has ended is summed by slices of time, so a ledger stays small at any rate
GRACE = 0.01  # a provider sees a request a little after its start, and so forgets it later

DEVIATIONS = 3  # the margin, in standard deviations of what is in flight
KEPT_SAMPLES, FEWEST_SAMPLES = 200, 5
FORGET_SECONDS = 3600  # sizes are learnt anew after this long without a run
RAMP = 2  # each attempt that ends lets this many more be in flight, starting from one
TOKENS_PER_BYTE = 0.25  # of a request, until a provider has counted one
PLACE_SECONDS = 2  # a call keeps its place in line for this long after it last asked
LINE_POLL_SECONDS = 0.05


@dataclass
class Flight:
    """An attempt that has not ended, or one model call of an agent's attempt."""

    capability: int
    run: int
    attempt: int
    at: float
    call: UUID | None = None
    request_bytes: int | None = None  # of a call
    reported: int = 0
    charged: float = 0  # what `Ledger.debt` has of it, once it is older than the window


class Report(NamedTuple):
    """What has become of a flight."""

    input_tokens: int
    tokens: int
    ended_at: float | None
    is_silent: bool  # if it has reported nothing, it may have used tokens all the same


class Sample(NamedTuple):
    seconds: float
    request_bytes: int
    input_tokens: int
    tokens: int


@dataclass
class History:
    """The latest flights of one capability that reported tokens."""

    samples: list[Sample] = field(default_factory=list)
    ended: int = 0  # with a report or without
    longest: float = 0  # of those, in seconds
    last_at: float = 0


class Room(NamedTuple):
    starts: int
    opens_in: float = 0  # with no starts, 0 means that it waits to learn how large they are


class Sizes:
    """How large a capability's flights are likely to be.

    Long answers take long, so those in flight are larger than the average. A flight is therefore
    compared only with the samples that took at least as long as it has so far.
    """

    def __init__(self, samples: Iterable[Sample], limit: int) -> None:
        slowest = sorted(samples, reverse=True)
        sent = sum(each.request_bytes for each in slowest)
        self._per_byte = sum(e.input_tokens for e in slowest) / sent if sent else TOKENS_PER_BYTE
        self._usual_bytes = sent / len(slowest) if slowest else 0
        self._seconds = [each.seconds for each in reversed(slowest)]
        # The part of each sample that the length of its request did not foretell.
        rest = [min(each.tokens - self._per_byte * each.request_bytes, limit) for each in slowest]
        self._sums = list(accumulate(rest))
        self._squares = list(accumulate(each * each for each in rest))
        # How far a large flight is above the average. A lone outlier is passed over.
        large = sorted(rest)[int(0.97 * (len(rest) - 1))] if rest else 0
        self.surprise = large - self._sums[-1] / len(rest) if rest else 0

    def likely(self, age: float, request_bytes: int | None) -> tuple[float, float]:
        """The mean and the variance."""
        known = self._per_byte * (self._usual_bytes if request_bytes is None else request_bytes)
        if not (total := len(self._seconds)):
            return known, 0
        count = max(total - bisect_left(self._seconds, age), min(FEWEST_SAMPLES, total))
        mean = self._sums[count - 1] / count
        variance = max(self._squares[count - 1] / count - mean * mean, 0)
        return max(known + mean, 0), variance


@dataclass
class Ledger:
    """All that is stored about one allowance."""

    flights: list[Flight] = field(default_factory=list)
    line: list[Flight] = field(default_factory=list)  # calls that wait, with when they last asked
    used: dict[float, float] = field(default_factory=dict)  # by the end of each slice
    histories: dict[int, History] = field(default_factory=dict)
    debt: float = 0  # in the bucket at `debt_at`, from all that is older than the window
    debt_at: float = 0


class Pace:
    """A ledger at one moment, under a limit of `tokens` in any `seconds`."""

    def __init__(
        self, ledger: Ledger, tokens: int, seconds: int, now: float, reports: Sequence[Report]
    ) -> None:
        """There is a report for each of the ledger's flights, in their order."""
        self.ledger, self.limit, self.period, self.now = ledger, tokens, seconds, now
        self._horizon = now - seconds * (1 + GRACE)
        self._sizes: dict[int, Sizes] = {}
        self._take_in(reports)
        self._move_window()

    def room(self, capability: int, wanted: int) -> Room:
        """How many attempts may start. Agents that are under way go first."""
        if self.ledger.line:
            return Room(0, LINE_POLL_SECONDS)
        return self._room(Flight(capability, 0, 0, self.now), wanted, self.ledger.flights)

    def start(self, capability: int, attempts: Iterable[tuple[int, int]]) -> None:
        self.ledger.flights += [Flight(capability, *each, self.now) for each in attempts]

    def call(self, call: Flight) -> Room:
        """Start a model call if there is room for it and for those ahead of it, or put it in line.

        An agent's attempt only stands in for its first call, which now replaces it.
        """
        line, flights = self.ledger.line, self.ledger.flights
        if any(each.call == call.call for each in flights):  # the answer to it was lost
            return Room(1)
        place = next((n for n, each in enumerate(line) if each.call == call.call), len(line))
        room = self._room(call, 1, [each for each in flights if each.call] + line[:place])
        line[place : place + 1] = [] if room.starts else [call]
        if room.starts:
            stand_in = (call.run, call.attempt, None)
            flights[:] = [*(f for f in flights if (f.run, f.attempt, f.call) != stand_in), call]
        return room

    def _room(self, new: Flight, wanted: int, flights: list[Flight]) -> Room:
        recent = [each for each in flights if each.at > self._horizon]
        ended = self.ledger.histories.get(new.capability, History()).ended
        wanted = min(wanted, 1 + RAMP * ended - sum(f.capability == new.capability for f in recent))
        likely = [self._likely(each) for each in recent]
        uses = [(each.at, size) for each, (size, _) in zip(recent, likely, strict=True)]
        uses = sorted([*uses, *self.ledger.used.items()])
        in_window, variance = sum(size for _, size in uses), sum(spread for _, spread in likely)
        debt, _ = self._drained(self.ledger.debt, self.ledger.debt_at, [*uses, (self.now, 0)])
        size, spread = self._likely(new)
        widest = max(USUAL_MARGIN * self.limit, self._sizes_of(new.capability).surprise)
        for starts in range(wanted):
            margin = min(DEVIATIONS * math.sqrt(variance + (starts + 1) * spread), widest)
            # One that is too large to ever fit goes when the window is empty.
            held = in_window + starts * size
            excess = min(held + size + margin - self.limit, held)
            ahead = debt + starts * size - BURST * self.limit
            if excess > 0 or ahead > 0:
                wait = max(self._until_freed(uses, excess), ahead / self.limit * self.period)
                return Room(starts) if starts else Room(0, wait)
        return Room(max(wanted, 0))

    def _until_freed(self, uses: list[tuple[float, float]], tokens: float) -> float:
        wait = 0.0
        for at, size in uses:
            if tokens <= 0:
                break
            wait, tokens = at - self._horizon, tokens - size
        return wait

    def _drained(
        self, debt: float, since: float, uses: Iterable[tuple[float, float]]
    ) -> tuple[float, float]:
        """The bucket's debt after these uses, and the time of the last."""
        for at, tokens in uses:
            paid = max(at - since, 0) / self.period * self.limit
            debt = min(max(max(debt - paid, 0) + tokens, 0), LARGEST_DEBT * self.limit)
            since = max(since, at)
        return debt, since

    def _likely(self, flight: Flight) -> tuple[float, float]:
        sizes = self._sizes_of(flight.capability)
        size, variance = sizes.likely(age := self.now - flight.at, flight.request_bytes)
        # The first answers to come are the short ones, and say nothing about the long ones.
        history = self.ledger.histories.get(flight.capability)
        if history and age > 1.5 * history.longest + 0.1:
            size = max(size, UNKNOWN * self.limit)
        return max(size, flight.reported), variance

    def _sizes_of(self, capability: int) -> Sizes:
        if capability not in self._sizes:
            history = self.ledger.histories.get(capability, History())
            self._sizes[capability] = Sizes(history.samples, self.limit)
        return self._sizes[capability]

    def _take_in(self, reports: Sequence[Report]) -> None:
        ledger, flying, ended = self.ledger, [], []
        for flight, report in zip(ledger.flights, reports, strict=True):
            flight.reported = report.tokens
            if report.ended_at is None:
                flying.append(flight)
                continue
            ended.append((flight, report))
            history = ledger.histories.setdefault(flight.capability, History())
            seconds, sent = round(report.ended_at - flight.at, 3), flight.request_bytes or 0
            history.ended, history.last_at = history.ended + 1, report.ended_at
            history.longest = max(history.longest, seconds)
            if report.tokens:
                history.samples.append(Sample(seconds, sent, report.input_tokens, report.tokens))
                del history.samples[:-KEPT_SAMPLES]
        ledger.flights = flying
        for flight, report in ended:
            tokens: float = report.tokens
            if not tokens and report.is_silent:
                tokens, _ = self._sizes_of(flight.capability).likely(0, flight.request_bytes)
            width = SLICE * self.period
            at = math.ceil(flight.at / width) * width
            ledger.used[at] = ledger.used.get(at, 0) + round(tokens - flight.charged)

    def _move_window(self) -> None:
        """What leaves the window goes on counting in the bucket."""
        ledger = self.ledger
        leaving = [(at, ledger.used.pop(at)) for at in list(ledger.used) if at <= self._horizon]
        for flight in ledger.flights:
            if flight.at <= self._horizon:
                size, _ = self._likely(flight)
                leaving.append((flight.at, size - flight.charged))
                flight.charged = size
        ledger.debt, ledger.debt_at = self._drained(ledger.debt, ledger.debt_at, sorted(leaving))
        ledger.line = [each for each in ledger.line if each.at > self.now - PLACE_SECONDS]
        idle_since = self._horizon - FORGET_SECONDS
        ledger.histories = {
            capability: history
            for capability, history in ledger.histories.items()
            if history.last_at > idle_since
        }
