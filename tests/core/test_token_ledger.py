"""The arithmetic of token rates, against simulated providers and in simulated time."""

import heapq
from dataclasses import dataclass
from random import Random
from uuid import uuid4

import pytest

from fanout_apps.fanouts.transitions.token_ledger import Flight, Ledger, Pace, Report
from tests.support.metering import Bucket, Window, answer_tokens

LIMIT, MINUTE, START = 200_000, 60, 1e9
FLYING = Report(0, 0, None, False)


class Books:
    """A ledger whose flights a test starts and ends."""

    def __init__(self):
        self.ledger, self.now, self.reports, self.runs = Ledger(), START, {}, 0

    def pace(self):
        reports = [self.reports.get(each.call or each.run, FLYING) for each in self.ledger.flights]
        return Pace(self.ledger, LIMIT, MINUTE, self.now, reports)

    def start(self, wanted=1000, capability=1):
        pace = self.pace()
        self.room = pace.room(capability, wanted)
        runs = range(self.runs, self.runs + self.room.starts)
        pace.start(capability, [(run, 1) for run in runs])
        self.runs += len(runs)
        return runs

    def call(self, call, request_bytes, run=0):
        return self.pace().call(Flight(1, run, 1, self.now, call, request_bytes))

    def end(self, flights, tokens, *, is_silent=False, input_tokens=0):
        for each in flights:
            self.reports[each] = Report(input_tokens, tokens, self.now, is_silent)


@dataclass
class Outcome:
    used: float  # of the allowance, once the first minute with its burst is over
    refused: float


def simulate(provider, size, seconds, *, charged_at_end=False, minutes=6, seed=0):
    """Workers with 300 slots ask four times a second. A refusal holds them for a second."""
    books, random, flying, sent = Books(), Random(seed), [], []
    while (elapsed := books.now - START) < minutes * MINUTE:
        while flying and flying[0][0] <= books.now:
            _, run, tokens = heapq.heappop(flying)
            books.end([run], tokens, is_silent=True)
            if charged_at_end:
                provider.take(tokens, books.now)
        for run in books.start(300 - len(flying)):
            tokens = 100 + size(random)
            if not provider.admits(100 if charged_at_end else tokens, books.now):
                tokens = 0
            elif not charged_at_end:
                provider.take(tokens, books.now)
            heapq.heappush(flying, (books.now + (tokens and seconds(random, tokens)), run, tokens))
            sent.append((elapsed, tokens))
        books.now += 1 if any(not tokens for *_, tokens in flying) else 0.25
    used = sum(tokens for at, tokens in sent if at >= MINUTE) / LIMIT / (minutes - 1)
    return Outcome(used, sum(not tokens for _, tokens in sent) / len(sent))


def as_it_writes(random, tokens):
    return random.uniform(0.3, 1) + tokens / 200


def whatever_its_size(random, tokens):
    return random.uniform(0.5, 3)


@pytest.mark.parametrize(
    ("kind", "seconds", "charged_at_end"),
    [
        (Window, as_it_writes, False),
        (Window, whatever_its_size, False),
        (Window, whatever_its_size, True),
        (Bucket, as_it_writes, True),
    ],
)
def test_the_allowance_is_used_and_not_exceeded(kind, seconds, charged_at_end):
    outcome = simulate(kind(LIMIT, MINUTE), answer_tokens, seconds, charged_at_end=charged_at_end)
    assert outcome.used >= 0.9
    assert outcome.refused < 0.01


def test_runs_that_last_longer_than_the_period_keep_the_pace():
    outcome = simulate(Bucket(LIMIT, MINUTE), lambda _: 9900, lambda *_: 150, minutes=30)
    assert 0.75 < outcome.used <= 1  # the first few minutes go to learning their size
    assert not outcome.refused


def test_one_run_goes_first_and_each_that_ends_lets_more_go():
    books, rounds = Books(), []
    for _ in range(4):
        rounds.append(len(runs := books.start()))
        assert not books.start()
        assert books.room.opens_in == 0
        books.now += 1
        books.end(runs, 10)
    assert rounds == [1, 3, 9, 27]


def test_a_first_run_that_hangs_holds_the_others_back_for_one_period():
    books = Books()
    assert len(books.start()) == 1
    books.now += MINUTE + 1
    assert len(books.start()) == 1


def test_runs_that_report_nothing_are_not_held_back():
    books = Books()
    for _ in range(8):
        books.end(runs := books.start(), 0)
    assert len(runs) == 1000


@pytest.mark.parametrize(("size", "least", "most"), [(3 * LIMIT, 2.8, 3.1), (10**15, 9, 10.1)])
def test_a_run_larger_than_the_allowance_is_paid_off_before_the_next(size, least, most):
    books = Books()
    books.end(books.start(), size)
    while not (runs := books.start()):
        books.now += books.room.opens_in + 0.001
    assert len(runs) == 1
    assert least < (books.now - START) / MINUTE < most


def test_one_huge_run_does_not_slow_the_small_ones_after_it():
    sizes = iter([5 * LIMIT])
    outcome = simulate(
        Bucket(10 * LIMIT, 1), lambda _: next(sizes, 1900), whatever_its_size, minutes=9
    )
    assert outcome.used * 8 > 0.8 * 4  # of the four minutes that its debt leaves


@pytest.mark.parametrize(("is_silent", "starts"), [(True, 0), (False, 1)])
def test_a_run_that_was_cut_short_counts_at_its_likely_size(is_silent, starts):
    books = Books()
    books.end(books.start(), LIMIT * 0.4)
    books.now += 30
    books.end(books.start(), 0, is_silent=is_silent)
    books.now += 25
    assert len(books.start()) == starts


def test_each_capability_has_its_own_sizes():
    books = Books()
    books.end(books.start(capability=1), 10)
    books.end(books.start(capability=2), LIMIT * 0.6)
    books.now += 40
    assert not books.start(capability=2)
    assert len(books.start(capability=1)) == 3


def test_sizes_are_learnt_anew_after_a_long_pause():
    books = Books()
    books.end(books.start(), 10)
    books.now += 2 * 3600
    assert len(books.start()) == 1


def test_a_large_call_is_foreseen_and_not_overtaken():
    books = Books()
    first, large, small = uuid4(), uuid4(), uuid4()
    [run] = books.start()
    assert books.call(first, 120_000, run).starts
    assert books.call(first, 120_000, run).starts  # the first answer was lost
    assert [each.call for each in books.ledger.flights] == [first]
    books.end([first], 60_010, input_tokens=60_000)
    books.now += 30

    assert books.call(large, 300_000).opens_in == pytest.approx(31, abs=1)
    assert not books.call(small, 100).starts
    assert not books.start()

    books.now += 3  # the large one has stopped asking
    assert books.call(small, 100).starts
    assert books.start()
