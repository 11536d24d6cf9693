"""Sleeps, receives and signals, on a worker and in a harness alike."""

from datetime import timedelta

import pytest

from fanout_apps.fanouts.models import Step
from fanout_platform import FanoutError, Retry
from fanout_platform.testing import Harness, RunFailed
from tests.replays import waiters
from tests.support.waiting import eventually


class OnWorker:
    def __init__(self, client):
        self.client, self.signal = client, client.signal

    def start(self, name, value=None):
        self.fanout_id = self.client.map(name, [value]).fanout_id
        self.run_id = next(iter(self.client.results(self.fanout_id))).run_id
        return self.run_id

    def questions(self):
        return self.client.explain(self.fanout_id).questions

    def parked(self):
        def codes():
            return {each.code for each in self.client.explain(self.fanout_id).reasons}

        eventually(lambda: codes() == {"awaiting_signal"})

    def child(self):
        nested = eventually(lambda: self.client.tree(self.fanout_id).fanouts[1:])
        return next(iter(self.client.results(nested[0].fanout_id))).run_id

    def result(self):
        self.client.wait(self.fanout_id, timeout=60)
        return self.client.result(self.run_id)


class InHarness:
    def __init__(self):
        self.harness = Harness()
        self.signal = self.harness.signal

    def start(self, name, value=None):
        self.run_id = self.harness.start(name, value).run_id
        return self.run_id

    def questions(self):
        self.parked()
        return self.harness.questions()

    def parked(self):
        self.harness.advance(1)

    def child(self):
        return self.harness.runs()[1].run_id

    def result(self):
        self.harness.advance(100)
        return self.harness.result(self.run_id)


@pytest.fixture(params=["worker", "harness"])
def on(request, store):
    if request.param == "harness":
        return InHarness()
    request.getfixturevalue("worker")
    return OnWorker(request.getfixturevalue("client"))


def asked(on, prompt):
    return eventually(lambda: [each for each in on.questions() if each.prompt == prompt])[0]


def refusal(call, *arguments, **options):
    with pytest.raises(FanoutError) as refused:
        call(*arguments, **options)
    return refused.value


@pytest.mark.both_stores
def test_a_question_takes_one_answer_that_fits(on):
    run_id = on.start("wait.refund", 0.1)
    question = asked(on, "How much, <b>really</b>?")
    assert (question.run_id, question.name) == (run_id, "refund")
    assert question.answer_schema["required"] == ["dollars"]
    misfit = refusal(on.signal, run_id, "refund", {"dollars": "lots"})
    assert (misfit.code, misfit.status) == ("invalid_signal", 400)
    assert "value.dollars" in misfit.detail

    on.signal(run_id, "refund", {"dollars": 13})  # only the run's own validator can tell
    assert asked(on, question.prompt) == question
    once = {"question_id": question.question_id, "idempotency_key": "once"}
    sent = on.signal(run_id, "refund", waiters.Refund(dollars=5), **once)
    again = refusal(on.signal, run_id, "refund", {"dollars": 6}, question_id=question.question_id)
    assert again.code == "question_closed"
    on.signal(run_id, "thanks", large := "é\0" * 40_000)
    assert on.result().output == {"dollars": 5, "then": large}

    assert on.signal(run_id, "refund", waiters.Refund(dollars=5), **once) == sent
    assert refusal(on.signal, run_id, "refund", 7, **once).code == "idempotency_conflict"
    late = refusal(on.signal, run_id, "thanks")
    assert (late.code, late.status) == ("run_ended", 409)


@pytest.mark.both_stores
def test_replays_get_the_same_values_and_timeouts_in_order(on):
    run_id = on.start("wait.collect", [None, 0, 0.05, None, None, 60])
    on.signal(run_id, "other", "never received")
    on.signal(run_id, "item", None)
    on.parked()
    if isinstance(on, OnWorker):
        eventually(lambda: Step.all_tenants.filter(name="saw 2"))
    for value in ("-", "", "x" * 70_000):
        on.signal(run_id, "item", value)
    assert on.result().output == [None, "timed out", "timed out", "-", "", "x" * 70_000]


def test_a_loop_of_sleeps_needs_no_keys_and_spends_no_attempt(on):
    on.start("wait.naps", [0, -1, 0.06, *[0.001] * 30, 0.06])
    result = on.result()
    assert result.output == 34
    assert isinstance(on, InHarness) or result.attempts <= 3


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.both_stores
def test_each_task_goes_on_when_its_own_wait_ends(on, group):
    run_id = on.start("wait.together", group)
    asked(on, "Awake")
    on.signal(on.child(), "echo", "hello")
    asked(on, "The child said hello")
    for name, value in [("pair", 1), ("after sleep", 2), ("pair", 3), ("after join", 4)]:
        on.signal(run_id, name, value)
    assert [each.prompt for each in on.questions()] == ["First"]
    on.signal(run_id, "first", 0)
    assert on.result().output == [[0, 1, 3], 4, 2]


@pytest.mark.both_stores
def test_a_receive_neither_stops_another_task_nor_misses_its_signal(client, worker):
    on = OnWorker(client)
    run_id = on.start("wait.stoppable")
    asked(on, "Stop?")
    on.signal(run_id, "stop", "enough")
    result = on.result()
    assert (result.output, result.attempts) == ("enough", 1)


@pytest.mark.both_stores
def test_a_receive_that_a_step_cancelled_takes_no_later_signal(on):
    run_id = on.start("wait.interruptible")
    question = asked(on, "What next?")
    assert on.questions() == [question]
    on.signal(run_id, "message", "go on")
    assert on.result().output == "go on"


@pytest.mark.both_stores
def test_receives_inside_steps_do_not_shift_the_later_ones(on):
    run_id = on.start("wait.in_steps")
    for value in range(4):
        on.parked()
        on.signal(run_id, "item", value)
    assert on.result().output == [0, 1, 2, 3]


@pytest.mark.both_stores
def test_code_that_swallows_the_parking_stores_nothing(on):
    run_id = on.start("wait.swallowing")
    on.parked()
    on.signal(run_id, "item", "real")
    assert on.result().output == "real"


def test_waits_between_fanouts_are_no_endless_replay(on):
    run_id = on.start("wait.rounds", 5)
    for n in range(5):
        on.signal(run_id, "go", question_id=asked(on, str(n)).question_id)
    assert on.result().output == 5


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("two sleeps", "duplicate_key: Two sleeps at once have the key 'default'"),
        ("two questions", "duplicate_key: Two receives at once ask different things"),
        ("text", "sleep takes seconds or a timedelta"),
        ("nan", "timeout takes seconds or a timedelta"),
        ("forever", "up to 100 years, not inf"),
        ("no name", "A signal's name must be text of 1 to 255"),
        ("nul", "A signal's name must be text"),
        ("long prompt", "A prompt must be text of 1 to 10,000"),
        ("timeout", "TimeoutError: No signal 'x' came within 0 s."),
    ],
)
def test_a_mistake_is_named(on, case, cause):
    on.start("wait.misuse", case)
    assert cause in on.result().error_reason


def test_a_harness_skips_time_and_drops_early_signals_that_do_not_fit():
    harness = Harness(signals={"refund": [{"dollars": "7"}, {"dollars": 8}], "thanks": ["ta"]})
    began = harness.now
    assert harness.call(waiters.refund, 86400) == {"dollars": 8, "then": "ta"}
    assert harness.now - began == timedelta(days=1)
    with pytest.raises(RunFailed, match=r"waits for the signal 'refund'.*refused: value"):
        Harness(signals={"refund": [1]}).call(waiters.refund, 1)


def test_a_harness_wakes_a_run_at_its_time_and_no_sooner():
    harness = Harness()
    run_id = harness.start(waiters.naps, [60, 60]).run_id
    harness.advance(119)
    assert (harness.result(run_id).status, harness.runs()[0].wait_reason) == ("waiting", "sleeping")
    harness.advance(timedelta(seconds=1))
    assert harness.result(run_id).completed_at == harness.now


def test_a_harness_has_deadlines_and_backoff():
    harness = Harness()
    began = harness.now
    assert harness.map(waiters.echo, [None], timeout_seconds=30).status == "timed_out"
    assert harness.now - began == timedelta(seconds=30)

    def later(_, ctx):
        if ctx.attempt == 1:
            raise Retry(after=600)

    harness = Harness(stubs={"later": later})
    run_id = harness.start("later").run_id
    harness.advance(599)
    assert harness.result(run_id).status == "waiting"
    harness.advance(1)
    assert harness.result(run_id).status == "completed"


@pytest.mark.both_stores
def test_a_join_takes_since_and_status(on):
    on.start("wait.in_turn")
    assert on.result().output == [[1], [0, 1], [2]]
