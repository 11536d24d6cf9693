"""From an attempt's writes to a reader's lines, on the database, with no worker."""

import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanout_apps.fanouts.models import LogChunk
from fanout_apps.fanouts.transitions import journal
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_platform import capability
from fanout_platform.errors import FanoutError
from fanout_platform.observability.masking import LONGEST_SECRET, Masker
from fanout_platform.observability.run_log import GATHERED, KEPT_BYTES, RunLog
from fanout_platform.sdk.capabilities import declared
from fanout_platform.sdk.entries import Printed
from fanout_platform.testing import Harness
from tests.logs import printing
from tests.support.by_hand import run_of, tasks

SECRET = "sk-live-4f9a8b7c6d5e4f3a2b1c"
WIDTH = 256


@pytest.fixture
def begin(client, hand):
    def first_attempt():
        client.dispatch(tasks(1))
        [attempt] = hand.claim()
        return attempt, run_of(attempt).public_id

    return first_attempt


def texts(reply):
    return [line.text for line in reply]


def left_out(line):
    return int(re.sub(r"\D", "", line.text))


def test_any_writes_give_their_two_ends_and_a_true_count_of_the_rest(client, begin):
    @settings(max_examples=15)
    @given(
        st.lists(st.tuples(st.sampled_from([3, 700, 20_000, 90_000]), st.booleans()), max_size=6)
    )
    def check(writes):
        (attempt, run_id), log = begin(), RunLog()
        whole = "".join(f"{n:0255}\n" for n in range(sum(size for size, _ in writes) // WIDTH + 1))
        at, since, followed = 0, "start", []
        for size, is_stored in [*writes, (WIDTH, True)]:
            log.write("stdout", whole[at : (at := at + size)])
            if is_stored:
                entry = (attempt, Printed(log.take(Masker())))
                journal.append_logs([entry])
                journal.append_logs([entry])  # as when a reply is lost
                reply = client.logs(run_id, since=since)
                since, followed = reply.next_since, followed + reply.lines
        for lines in (client.logs(run_id).lines, followed):
            at = 0
            for line in lines:
                assert line.level == "notice" or line.text + "\n" == whole[at : at + WIDTH]
                at += left_out(line) if line.level == "notice" else WIDTH
            assert at == len(whole)
        kept = [line for line in client.logs(run_id) if line.level == "stdout"]
        assert len(kept) == min(len(whole), 2 * KEPT_BYTES) // WIDTH

    check()


def test_a_long_attempt_keeps_only_its_ends_on_disk(hand, begin):
    (attempt, _), log = begin(), RunLog()
    for _ in range(60):
        log.write("stdout", "a line\n" * 1000 + "and more")
        journal.append_logs([(attempt, Printed(log.take(Masker())))])
    assert sum(LogChunk.all_tenants.values_list("size", flat=True)) < 3 * KEPT_BYTES


@pytest.mark.parametrize(
    "text", ["a" * 999 + "\n", "b" * 500, "\r" + "c" * 700, "d" * 200_000], ids=len
)
def test_memory_is_bounded_while_nothing_can_be_stored(text):
    log = RunLog()
    tracemalloc.start()
    for _ in range(2_000_000 // len(text)):
        log.write("stdout", text.upper())
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert used < 250_000


def test_of_many_attempts_the_first_and_the_latest_are_kept(client, hand, begin, monkeypatch):
    monkeypatch.setattr(journal, "EARLIER_LOGS_BYTES", 2 * journal.LEAST_LOG_BYTES)
    attempt, run_id = begin()
    for _ in range(8):
        hand.print(attempt, f"try {attempt.attempt}\n")
        hand.set_back([attempt], Kind.DEFERRED, delay=0)
        [attempt] = hand.claim()
    notice = "[What attempts 2 to 5 printed was left out]"
    assert texts(client.logs(run_id)) == ["try 1", notice, "try 6", "try 7", "try 8"]
    assert LogChunk.all_tenants.count() == 4


def test_a_follower_gets_each_line_once_across_attempts(client, hand, begin):
    attempt, run_id = begin()
    replies = [client.logs(run_id, since="start")]

    def news():
        replies.append(client.logs(run_id, since=replies[-1].next_since))
        return texts(replies[-1])

    hand.print(attempt, "whole\nhalf")
    assert [news(), news()] == [["whole"], []]
    hand.set_back([attempt], Kind.CRASHED)
    assert [news(), news()] == [["half", "Traceback: here"], []]
    [attempt] = hand.claim()
    hand.print(attempt, "again\n")
    hand.complete([attempt])
    assert [news(), news()] == [["again"], []]
    assert [reply.finished for reply in replies] == [False] * 5 + [True] * 2
    with pytest.raises(FanoutError, match="since"):
        client.logs(run_id, since="1_2")


@pytest.mark.parametrize(
    "around",
    [f"key {SECRET}", "postgres://me:4f9a8b7c6d5e@db/x", "Bearer 4f9a8b7c6d5e4f3a2b1c0d", SECRET],
)
def test_no_split_or_cut_stores_a_secret(around, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    masker = Masker()

    def stored(*writes):
        log, chunks = RunLog(), []
        for text in writes:
            log.write("stdout", text)
            chunks += log.take(masker)
        return "|".join(text for chunk in chunks for _, _, text in chunk.pieces)

    for at in range(len(around)):
        histories = [stored(around[:at], around[at:] + "\n")]
        if at % 4 == 0:  # at each place where a long line is cut
            histories += [
                stored(" " * (GATHERED - at) + around + " " * 3 * GATHERED + "\n"),
                stored(" " * 3 * GATHERED + around + " " * (GATHERED - at) + "\n"),
                stored(" " * GATHERED + around + " " * (LONGEST_SECRET - at), "\n"),
            ]
        for history in histories:
            assert not re.search("4f9a8b|6d5e|live", history), history.split()


def test_the_harness_keeps_logs_as_a_worker_does(capsys):
    def talk(tag, ctx):
        printing.say(tag, ctx.attempt)
        printing.POOL.submit(printing.logger.info, "from a pool").result()
        if ctx.attempt == 1:
            raise ValueError("not yet")

    capability("print.talk", retries=1)(talk)
    try:
        harness = Harness()
        first, second = harness.map(talk, ["a", "b"]).children
    finally:
        declared.pop()
    print("outside")
    lines = [(line.attempt, line.level, line.text) for line in harness.logs(second.run_id)]
    assert lines[:2] == [(1, "stdout", "b 1"), (1, "info", "from a pool")]
    assert lines[-3:] == [
        (1, "error", "ValueError: not yet"),
        (2, "stdout", "b 2"),
        (2, "info", "from a pool"),
    ]
    assert len(harness.logs(first.run_id)) == len(lines)
    assert capsys.readouterr().out == "a 1\nb 1\na 2\nb 2\noutside\n"
