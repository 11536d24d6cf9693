"""Random histories of every transition, with the invariants checked after each step."""

from collections import Counter, defaultdict
from contextlib import suppress

from django.db.models import Q
from django.db.models.functions import Now
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from fanout_apps.fanouts.models import Event, Fanout, LogChunk, Run
from fanout_apps.fanouts.models.run import UNFINISHED_RUNS
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.fanouts.transitions.sweep import sweep
from fanout_apps.schedules.firing import fire_due
from fanout_apps.schedules.models import Schedule
from fanout_platform import Client, LimitExceeded
from fanout_platform.errors import Conflict
from fanout_platform.sdk.entries import NO_VALUE, Wait
from tests.support.by_hand import tasks
from tests.support.factories import TenantFactory

picks, counts = st.integers(0, 50), st.integers(0, 5)
few = st.integers(1, 3)
options = st.fixed_dictionaries(
    {},
    optional={
        "max_parallel": few,
        "max_cost_usd": st.just(1),
        "delay_seconds": st.sampled_from([0, 0, 3600]),
        "stop_after": st.dictionaries(st.sampled_from(["successes", "failures"]), few, min_size=1),
    },
)
changes = st.one_of(
    st.fixed_dictionaries({name: values})
    for name, values in {
        "max_parallel": st.integers(1, 6),
        "priority": st.integers(-1, 1),
        "max_cost_usd": few,
        "timeout_seconds": st.sampled_from([1e-6, 7200]),
        "delay_seconds": st.sampled_from([0, 3600]),
    }.items()
)
SETBACKS = [Kind.INVALID, Kind.RAISED, Kind.DEFERRED, Kind.LOST, Kind.DRAINED, Kind.UNSTARTED]


def one_of(items, pick):
    """Small picks are the likeliest, and give the newest."""
    return list(items)[::-1][pick % len(items) :][:1] if items else []


class Histories(RuleBasedStateMachine):
    def __init__(self, hand):
        super().__init__()
        tenant = TenantFactory(organization__descendants=20)
        self.hand, self.client = hand, Client.local(tenant.name)
        self.fanouts = Fanout.all_tenants.filter(tenant=tenant).order_by("id")
        self.runs = Run.all_tenants.filter(tenant=tenant).order_by("id")
        self.events = Event.all_tenants.filter(tenant=tenant)
        self.schedules = Schedule.all_tenants.filter(tenant=tenant)
        self.attempts = []  # stale ones stay, and go on writing
        self.outcomes, self.reopenings = {}, Counter()
        self.sent, self.received = Counter(), defaultdict(list)
        self.lowered = set()  # fan-outs that may have more under way than their maxParallel
        self.since, self.heard = {}, {}  # by fan-out, and by run

    @initialize(count=st.integers(2, 6), options=options)
    def begin(self, count, options):
        self.dispatch(count, options)
        self.claim(2, 600)

    @rule(count=counts, options=options)
    def dispatch(self, count, options):
        self.client.dispatch(tasks(count), **options)

    @rule(slots=st.integers(1, 6), lease=st.sampled_from([600, -1]))
    def claim(self, slots, lease):
        self.check_starts(slots, lambda: self.hand.claim(slots, lease=lease))

    @rule(pick=picks, count=few, lane_pick=st.none() | picks)
    def hand_over(self, pick, count, lane_pick):
        """The lane may be any fan-out's, in any state, and some of the attempts stale."""
        ending = sorted({each for n in range(count) for each in one_of(self.attempts, pick + n)})
        ending = list({each.run: each for each in ending}.values())
        running = set(self.runs.filter(status="running").values_list("id", "attempts"))
        current, lane = running.intersection(ending), None
        for each in one_of(self.fanouts.exclude(total=0), lane_pick) if lane_pick else ():
            lane = each.tenant_id, each.id, each.capability_ids[0], each.root_id
        if ending:
            before = self.runs.filter(status="completed").count()
            self.check_starts(len(current), lambda: self.hand.hand_over(ending, lane))
            assert self.runs.filter(status="completed").count() == before + len(current)

    def check_starts(self, slots, start):
        barred = Q(paused=True) | Q(deadline__lte=Now()) | Q(start_at__gt=Now())
        barred = self.fanouts.filter(barred | Q(verdict__isnull=False))
        unstarted = list(self.runs.filter(started_at=None).values_list("id", flat=True))
        claimed = start()
        assert len(claimed) <= slots
        assert not set(claimed) & set(self.attempts)
        assert not self.runs.filter(id__in=[each.run for each in claimed], fanout__in=barred)
        for run in self.runs.filter(id__in=unstarted, status="running", fanout__in=self.lowered):
            begun = self.runs.filter(fanout=run.fanout, status__in=UNFINISHED_RUNS)
            assert begun.exclude(started_at=None).count() <= run.fanout.max_parallel
        self.attempts += claimed

    @rule(pick=picks)
    def complete(self, pick):
        for attempt in one_of(self.attempts, pick):
            current = self.runs.filter(id=attempt.run, attempts=attempt.attempt, status="running")
            assert current.count() == self.hand.complete([attempt], [attempt.attempt])

    @rule(pick=picks, kind=st.sampled_from(SETBACKS))
    def set_back(self, pick, kind):
        for attempt in one_of(self.attempts, pick):
            self.hand.set_back([attempt], kind, delay=1e-6)

    @rule(pick=picks, count=counts, options=options, join=st.booleans())
    def dispatch_nested(self, pick, count, options, join):
        for attempt in one_of(self.attempts, pick):
            with suppress(Conflict, LimitExceeded):
                nested = self.hand.dispatch(attempt, count, **options)
                if join:
                    self.hand.park(attempt, nested)

    @rule(pick=picks)
    def spend(self, pick):
        for attempt in one_of(self.attempts, pick):
            with suppress(Conflict):
                self.hand.spend(attempt, 1)

    @rule(count=counts, overlap=st.sampled_from(["skip", "allow", "cancel"]))
    def fire_schedule(self, count, overlap):
        body = {"tasks": tasks(count)}
        self.client.schedules.create("job", cron="0 0 1 1 *", dispatch=body, overlap=overlap)
        fired = self.fanouts.filter(name="job")
        before, unfinished = fired.count(), {each.id for each in fired.filter(ended_at=None)}
        self.schedules.update(next_at=Now())
        for _ in range(2):
            fire_due([self.schedules.get().id])
        skipped = self.client.schedules.get("job").last.outcome == "skipped"
        assert fired.count() == before + (not skipped)
        assert (skipped or not unfinished) if overlap == "skip" else not skipped
        assert overlap != "cancel" or not self.fanouts.filter(root__in=unfinished, ended_at=None)

    @rule(pick=picks)
    def print(self, pick):
        for attempt in one_of(self.attempts, pick):
            stored = LogChunk.all_tenants.filter(run=attempt.run, attempt=attempt.attempt)
            is_kept = stored.exists() or self.runs.get(id=attempt.run).attempts == attempt.attempt
            self.hand.print(attempt, "a line\n")
            assert stored.count() == is_kept

    @rule(pick=picks, seconds=st.sampled_from([None, 0, 600]), nap=st.booleans())
    def wait(self, pick, seconds, nap):
        """Replay a run's receives up to one that is new or open, and park there."""
        for attempt in one_of(self.attempts, pick):
            seen = self.received[attempt.run]
            with suppress(Conflict):
                for n in range(len(seen) + 1):
                    waited = self.hand.wait(attempt, Wait("word", seconds, place=str(n)))
                    assert n == len(seen) or waited.value == seen[n]
                if waited.value:
                    seen.append(waited.value)
                else:
                    naps = [self.hand.wait(attempt, Wait("", 600, True, place="nap"))] * nap
                    self.hand.park_on(attempt, waited, *(each for each in naps if not each.value))

    @rule(pick=picks)
    def signal(self, pick):
        for run in one_of(self.runs.filter(id__in=[each.run for each in self.attempts]), pick):
            with suppress(Conflict):
                self.client.signal(run.public_id, "word", self.sent[run.id])
                self.sent[run.id] += 1
                assert run.status in UNFINISHED_RUNS

    @rule()
    def reach_due_times(self):
        self.hand.reach_due_times()

    @rule()
    def sweep(self):
        sweep()

    @rule(pick=picks)
    def reach_deadline(self, pick):
        for fanout in one_of(self.fanouts.all(), pick):
            fanout.subtree().update(deadline=Now())

    @rule(pick=picks, action=st.sampled_from(["cancel", "pause", "resume"]))
    def control(self, pick, action):
        for fanout in one_of(self.fanouts.all(), pick):
            getattr(self.client, action)(fanout.public_id)
            assert action != "cancel" or not fanout.subtree().filter(ended_at=None)

    @rule(pick=picks, changes=changes)
    def update(self, pick, changes):
        for fanout in one_of(self.fanouts.filter(ended_at=None), pick):
            starved = self.runs.filter(error__startswith="budget_exceeded", attempts=0)
            starved = list(starved.values_list("id", flat=True))
            with suppress(Conflict):
                target = fanout.root if "priority" in changes else fanout
                self.client.update(target.public_id, **changes)
            if changes.get("max_parallel", 6) < fanout.max_parallel:
                self.lowered.add(fanout.id)
            for run in self.runs.filter(id__in=starved, status__in=UNFINISHED_RUNS):
                assert "max_cost_usd" in changes
                del self.outcomes[run.id]

    @rule()
    def reach_starts(self):
        self.fanouts.filter(start_at__gt=Now()).update(start_at=Now())
        self.runs.filter(wait_reason="delayed").update(wake_at=Now())

    @rule(pick=picks)
    def cancel_one(self, pick):
        for run in one_of(self.runs.all(), pick):
            self.client.cancel(run.fanout.public_id, run_ids=[run.public_id])

    @rule(pick=picks, cancel_first=st.booleans())
    def retry(self, pick, cancel_first):
        for root in one_of(self.fanouts.filter(depth=1), pick):
            if cancel_first:
                self.client.cancel(root.public_id)
            sweep()
            ended = list(root.subtree().exclude(ended_at=None).values_list("id", flat=True))
            with suppress(Conflict):
                self.client.retry(root.public_id, max_cost_usd=float(root.cost_usd) + 1)
                reopened = self.fanouts.filter(id__in=ended, ended_at=None)
                self.reopenings.update(reopened.values_list("id", flat=True))
                for run in self.runs.filter(fanout__root=root, status__in=UNFINISHED_RUNS):
                    if run.id in self.outcomes and (seen := self.received[run.id])[-1:] == [
                        NO_VALUE
                    ]:
                        seen.pop()  # a failed run waits again
                    assert self.outcomes.pop(run.id, ["failed"])[0] != "completed"
                    self.heard.pop(run.public_id, None)

    @rule(pick=picks)
    def follow(self, pick):
        """A follower hears of each ending once, whenever it looks."""
        for fanout in one_of(self.fanouts.all(), pick):
            reply = self.client.aggregate(fanout.public_id, since=self.since.get(fanout, "start"))
            self.since[fanout] = reply.next_since
            for child in reply.children:
                assert child.run_id not in self.heard
                self.heard[child.run_id] = child.status
            for run in self.runs.filter(fanout=fanout):
                ending = None if run.status in UNFINISHED_RUNS else run.status
                assert self.heard.get(run.public_id) == ending

    @invariant()
    def counters_equal_rows_and_each_run_has_one_outcome(self):
        runs, fanouts = list(self.runs.all()), list(self.fanouts.all())
        for run in runs:
            outcome = run.status, run.output, run.error, run.attempts
            if run.id in self.outcomes or run.status not in UNFINISHED_RUNS:
                assert self.outcomes.setdefault(run.id, outcome) == outcome
        endings = self.events.filter(kind="agent.subagent.fanout.completed")
        endings = Counter(endings.values_list("fanout_id", flat=True))
        for fanout in fanouts:
            children = [run for run in runs if run.fanout_id == fanout.id]
            rows = Counter(run.status for run in children)
            counters = fanout.total, fanout.completed, fanout.failed, fanout.cancelled
            assert counters == (rows.total(), rows["completed"], rows["failed"], rows["cancelled"])
            assert endings[fanout.id] == self.reopenings[fanout.id] + bool(fanout.ended_at)
            begun = [run for run in children if run.started_at and run.status in UNFINISHED_RUNS]
            assert len(begun) <= fanout.max_parallel or fanout.id in self.lowered
            unfinished = [run.position for run in children if run.status in UNFINISHED_RUNS]
            may_run = sum(each < fanout.max_parallel + fanout.ended for each in unfinished)
            due = min(fanout.max_parallel, len(unfinished))
            assert fanout.stop_reason or due <= may_run <= max(due, len(begun))
            if fanout.verdict == "completed":
                assert fanout.completed >= fanout.stop_after_successes
            elif fanout.verdict:
                assert fanout.failed >= fanout.stop_after_failures
            elif not (fanout.stop_reason or self.reopenings[fanout.id]):
                assert fanout.completed < (fanout.stop_after_successes or 7)
            assert (
                fanout.ended_at or fanout.root.ended_at or fanout.priority == fanout.root.priority
            )
            below = {each.id for each in fanouts if fanout.id in (each.id, *each.ancestor_keys)}
            assert fanout.descendants == sum(run.fanout_id in below for run in runs) <= 20
            assert fanout.cost_usd == sum(run.cost_usd for run in runs if run.fanout_id in below)

    @invariant()
    def signals_come_once_in_order_and_none_is_slept_through(self):
        asleep = self.runs.filter(wait_reason="awaiting_signal", wake_at=None)
        for run in asleep.values_list("id", flat=True) if self.sent else ():
            assert len(self.signals_received(run)) == self.sent[run]
        for run in self.received:
            values = self.signals_received(run)
            assert values == list(range(len(values)))

    def signals_received(self, run):
        return [int(value) for value in self.received[run] if value != NO_VALUE]

    def teardown(self):
        """Every fan-out ends, once nothing is paused and workers do their work."""
        for root in self.fanouts.filter(depth=1):
            self.client.resume(root.public_id)
        self.reach_starts()
        for run in self.runs.filter(wait_reason="awaiting_signal"):
            self.client.signal(run.public_id, "word")
        self.hand.reach_due_times()
        for _ in range(100):
            sweep()
            self.attempts += self.hand.claim()
            self.hand.complete(sorted(set(self.attempts)))
            if not self.fanouts.filter(ended_at=None):
                return self.counters_equal_rows_and_each_run_has_one_outcome()
        raise AssertionError(
            f"never ended: {self.runs.filter(status__in=UNFINISHED_RUNS).values()}"
        )


def test_any_history_keeps_the_invariants(hand, settings):
    settings.FANOUT_LEASE_SECONDS = 0  # no grace for a server that has just started
    length = hypothesis_settings(max_examples=30, stateful_step_count=40)
    run_state_machine_as_test(lambda: Histories(hand), settings=length)
