"""Lookups, leaders and deploys, moved one statement at a time."""

import random
from datetime import timedelta

import pytest
from django.db.models import F
from django.db.models.functions import Now

from fanout_apps.fanouts.cache import lookups, outputs
from fanout_apps.fanouts.catalog import cache_editions, publish
from fanout_apps.fanouts.models import CacheEntry, CacheMiss, Run, Worker
from fanout_apps.fanouts.transitions import claim
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_platform import capability
from fanout_platform.data import payloads
from fanout_platform.sdk.capabilities import declared
from fanout_platform.sdk.entries import CheckCache, OfferOutput
from tests.support.by_hand import HandWorker, run_of


class CachingWorker(HandWorker):
    """Making one is a deploy. Its outputs name its version."""

    def __init__(self, version="v1", cache="7d"):
        capability("test.echo", cache=cache, version=version)(lambda value: value)
        self.capability = declared.pop()
        by_id = publish([self.capability])
        super().__init__(by_id, cache_editions=cache_editions(by_id))

    def take(self):
        offers = [claim.Offer(claim.Lane(*lane[:4]), 0, 1000) for lane in self.lanes()]
        rows = lookups.take(self.row.id, offers, 1000).run()
        return [run for row in rows for run in zip(row.keys, row.inputs, strict=True)]

    def look_up(self, taken=None):
        taken = self.take() if taken is None else taken
        answers = [lookups.Keyed(run, *self.capability.key_for(text)) for run, text in taken]
        lookups.resolve_all([(self.row.id, answers)] if answers else [])
        return len(answers)

    def start(self, slots=1000):
        """The attempts that call the function."""
        claimed = self.claim(slots)
        asked = [(each, CheckCache(*self._key(each))) for each in claimed]
        going_on = lookups.check_all(asked) if asked else []
        return [each for each, goes_on in zip(claimed, going_on, strict=True) if goes_on]

    def finish(self, started):
        texts = [f"{self.capability.version} {run_of(each).input}" for each in started]
        for each, text in zip(started, texts, strict=True):
            outputs.offer_all([(each, OfferOutput(*self._key(each), payloads.dumps(text), text))])
        return self.complete(started, texts)

    def work(self):
        """Gives how often the function was called."""
        self.look_up()
        called = self.finish(self.start())
        self.look_up()
        return called

    def _key(self, attempt):
        return self.capability.key_for(run_of(attempt).input)


@pytest.fixture
def hand(database):
    return CachingWorker()


@pytest.fixture
def send(client):
    return lambda *inputs, **options: client.map("test.echo", inputs, **options).fanout_id


@pytest.fixture
def seen(client):
    return lambda fanout_id: [(each.output, each.cached) for each in client.results(fanout_id)]


def test_a_dispatch_during_a_deploy_gets_only_the_new_code(hand, send, seen):
    send(1)
    hand.look_up()
    under_way = hand.start()
    new = CachingWorker("v2")

    during = send(1, 1)
    assert (hand.finish(under_way), hand.look_up(), hand.claim()) == (1, 0, [])
    assert (new.look_up(), hand.claim(), new.work()) == (2, [], 1)
    assert seen(during) == [("v2 1", False), ("v2 1", True)]

    send(1, fresh=True)  # any worker takes it, as it would uncached work
    assert hand.work() == 1
    after = send(1)
    assert (new.work(), seen(after)) == (0, [("v2 1", True)])

    Worker.objects.filter(id=new.row.id).update(ended_at=Now())  # the deploy is rolled back
    again = send(1)
    assert (hand.work(), seen(again)) == (0, [("v1 1", True)])


def test_a_run_that_was_queued_before_a_deploy_is_kept_under_the_new_key(hand, send, seen):
    send(1)
    hand.look_up()
    new = CachingWorker("v2")
    assert new.work() == 1
    after = send(1)
    assert (new.work(), seen(after)) == (0, [("v2 1", True)])


def test_an_output_that_two_versions_worked_on_is_not_kept(hand, send):
    send(1)
    hand.look_up()
    [attempt] = hand.start()
    hand.store_step(attempt, "half", "1")
    hand.set_back([attempt], Kind.DRAINED)
    assert CachingWorker("v2").work() == 1
    assert not CacheEntry.all_tenants.exists()


def test_a_worker_that_no_longer_caches_runs_what_was_to_be_looked_up(hand, send):
    send(1)
    assert len(CachingWorker(cache=None).claim()) == 1


def test_the_shorter_of_two_lifetimes_holds(hand, send):
    def age(span):
        CacheEntry.all_tenants.update(
            stored_at=F("stored_at") - span, expires_at=F("expires_at") - span
        )
        send(1)

    send(1)
    hand.work()
    age(timedelta(days=2))
    assert CachingWorker(cache="3d").work() == 0
    send(1)
    assert CachingWorker(cache="1d").work() == 1
    outputs.delete_expired()
    assert CacheEntry.all_tenants.exists()
    age(timedelta(days=6))
    assert CachingWorker(cache="30d").work() == 1
    age(timedelta(days=31))
    outputs.delete_expired()
    assert not CacheEntry.all_tenants.exists()


def test_a_lookup_that_gets_no_answer_is_tried_again_and_then_left_to_an_attempt(hand, send, seen):
    send(1)
    hand.work()
    fanout_id, other = send(1), CachingWorker()
    for _ in range(2):
        taken = hand.take()
        assert (other.look_up(taken), seen(fanout_id)) == (1, [(None, False)])  # not its own
        Run.all_tenants.exclude(wake_at=None).update(wake_at=Now())
        sweep()
    assert (hand.take(), hand.start(), seen(fanout_id)) == ([], [], [("v1 1", True)])


@pytest.mark.parametrize("trouble", ["paused", "delayed", "cancelled", "lost", "child paused"])
def test_a_follower_takes_over(hand, client, send, seen, trouble):
    leader = send("a")
    hand.look_up()
    follower = send("a")
    hand.look_up()
    assert sweep().woken == 0
    if trouble == "lost":
        for _ in range(3):
            hand.set_back(hand.start(), Kind.LOST)
    elif trouble == "child paused":
        [attempt] = hand.start()
        hand.park(attempt, nested := hand.dispatch(attempt, 1))
        assert sweep().woken == 0
        client.pause(nested)
    elif trouble == "delayed":
        client.update(leader, delay_seconds=100)
    else:
        (client.pause if trouble == "paused" else client.cancel)(leader)

    assert sweep().woken == 1
    assert (hand.work(), seen(follower)) == (1, [('v1 "a"', False)])

    if trouble == "paused":
        client.resume(leader)
        assert (hand.work(), seen(leader)) == (0, [('v1 "a"', True)])


def test_a_paused_follower_neither_ends_nor_takes_the_lead(hand, client, send, seen):
    leader = send(1)
    hand.look_up()
    paused, last = send(1), send(1)
    hand.look_up()
    client.pause(paused)
    client.cancel(leader)
    sweep()
    assert (hand.work(), seen(last), seen(paused)) == (1, [("v1 1", False)], [(None, False)])
    client.resume(paused)
    assert (hand.work(), seen(paused)) == (0, [("v1 1", True)])


@pytest.mark.parametrize(("inputs", "priority"), [([2], 0), ([7, 8, 9, 2], 5)])
def test_a_task_does_not_wait_at_the_end_of_another_queue(hand, client, send, inputs, priority):
    long = send(0, 1, 2)
    hand.look_up()
    send(*inputs, priority=priority)
    hand.look_up()
    assert {each.code: each.runs for each in client.explain(long).reasons}["awaiting_equal"] == 1
    assert hand.work() == len({0, 1, 2, *inputs})
    assert client.aggregate(long).cached_children == 1


def test_hits_count_towards_stop_after(hand, client, send):
    send(1)
    hand.work()
    fanout_id = send(1, 2, stop_after={"successes": 1})
    hand.look_up()
    done = client.aggregate(fanout_id)
    assert (done.status, done.cancelled_children) == ("completed", 1)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_all_work_ends_and_no_success_is_paid_for_twice(hand, client, send, seed):
    chance, fanouts, running, paid = random.Random(seed), [send(0)], [], []

    def finish(started):
        for each in started:
            paid.extend([run_of(each).input] * hand.finish([each]))

    def some():
        return [running.pop()] if running else []

    moves = [
        lambda: fanouts.append(
            send(*chance.choices(range(8), k=4), max_parallel=chance.randint(1, 4))
        ),
        lambda: client.pause(chance.choice(fanouts)),
        lambda: client.resume(chance.choice(fanouts)),
        lambda: client.cancel(chance.choice(fanouts)),
        lambda: hand.fail(some()) if running else None,
        lambda: running.extend(hand.start(2)),
        lambda: finish(some()),
        hand.look_up,
        sweep,
    ]
    for move in chance.choices(moves, [3, 1, 1, 1, 1, 3, 1, 4, 2], k=50):
        move()
    finish(running)
    for each in fanouts:
        client.resume(each)
    for _ in range(6):
        sweep()
        hand.look_up()
        finish(hand.start())

    assert all(client.status(each).finished for each in fanouts)
    assert len(paid) == len(set(paid)) > 0
    assert not CacheMiss.all_tenants.filter(follows=True).exists()
