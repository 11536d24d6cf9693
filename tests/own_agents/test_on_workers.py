"""Users' own agents on a real worker, against a provider that speaks the real protocol."""

import json
import threading
from pathlib import Path

import pytest

from tests.agents.scripted import Garbled, Refusal, call
from tests.agents.sharing import *  # noqa: F403 (fixtures)
from tests.support.processes import family, kill
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def worker_sources():
    return [Path(__file__).with_name("coordinators.py")]


@pytest.fixture
def calls(folder):
    (path := folder / "calls").write_text("")
    return lambda: sorted(path.read_text().splitlines())


def turns(*replies):
    """A script that gives these in turn, and then says what the tools gave."""

    def script(asked):
        turn = sum(each["role"] == "assistant" for each in asked.body["messages"])
        return replies[turn] if turn < len(replies) else " ".join(asked.results)

    return script


def ended(client, started):
    client.wait(started.fanout_id)
    return next(iter(client.results(started.fanout_id)))


def test_a_coordinator_makes_three_model_calls_also_when_its_worker_is_killed(
    model, client, calls, folder
):
    model.script = turns(call("split", words=["a", "b"]), call("hold"))
    started = [client.map(name, ["Go"]) for name in ("own.async", "own.sync")]
    eventually(lambda: calls().count("held") == 2, timeout=90)
    kill(family(model.supervisor)[1:])
    (folder / "released").touch()

    for each in started:
        result = ended(client, each)
        assert (result.output, result.cost_usd) == ('["A","B"] released', 0.03)
        assert "agent.task.reclaimed" in {
            event.kind for event in client.events(each.fanout_id).events
        }
    assert len(model.asked) == 2 * 3
    assert calls() == ["held"] * 4 + ["shout a"] * 2 + ["shout b"] * 2


@pytest.mark.parametrize("name", ["own.async", "own.sync"])
def test_tools_join_and_ask_a_person_in_one_turn(model, client, calls, name):
    together = (
        call("ask", question="Ship?") + call("split", words=["a"]) + call("look_up", word="b")
    )
    model.script = turns(together)
    started = client.map(name, ["Go"])
    [question] = eventually(lambda: client.explain(started.fanout_id).questions, timeout=90)
    client.signal(question.run_id, "answer", "yes")

    assert ended(client, started).output == 'yes ["A"] b'
    assert (len(model.asked), calls()) == (2, ["look up b", "shout a"])


def test_a_join_ends_in_place_while_another_agent_waits_for_its_model(model, client, calls):
    quick_has_ended, quick = threading.Event(), turns(call("split", words=["a"]))

    def script(asked):
        if asked.prompt == "Slow":
            return "Slow" if quick_has_ended.wait(60) else "Stuck"
        if asked.results:
            quick_has_ended.set()
        return quick(asked)

    model.script = script
    result = ended(client, client.map("own.both", [["Quick", "Slow"]]))
    assert (result.output, result.attempts, len(model.asked)) == (['["A"]', "Slow"], 1, 3)


def test_a_retry_asks_again_only_what_came_after_the_outcome_that_it_changes(
    model, client, calls, folder
):
    model.script = turns(call("look_up", word="b"), call("split", words=["fragile"]))
    started = client.map("own.async", ["Go"])
    assert "It broke." in ended(client, started).output
    (folder / "mended").touch()
    client.retry(started.fanout_id, deep=True)

    result = ended(client, started)
    assert (result.output, result.cost_usd, len(model.asked)) == ('b ["FRAGILE"]', 0.04, 4)
    assert calls().count("look up b") == 1


def test_a_failed_model_call_is_made_again_by_a_retry(model, client, calls):
    script = turns(call("look_up", word="b"))
    model.script = lambda asked: Refusal(400) if len(model.asked) == 2 else script(asked)
    started = client.map("own.sync", ["Go"])
    assert ended(client, started).status == "failed"
    client.retry(started.fanout_id)

    assert (ended(client, started).output, len(model.asked), calls()) == ("b", 3, ["look up b"])


def test_a_spent_budget_stops_the_agent_until_a_retry_raises_it(model, client, calls):
    model.script = turns(*(call("look_up", word=word) for word in "abc"))
    started = client.map("own.async", ["Go"], max_cost_usd=0.025)
    assert (ended(client, started).status, len(model.asked)) == ("failed", 2)
    assert client.explain(started.fanout_id).reasons[0].code == "budget_exceeded"
    client.retry(started.fanout_id, max_cost_usd=1)

    result = ended(client, started)
    assert (result.output, result.cost_usd, len(model.asked)) == ("a b c", 0.04, 4)


def test_agents_side_by_side_share_a_budget_and_never_overshoot(model, client):
    started = client.map("own.async", list("abcdefgh"), max_cost_usd=0.035)
    done = client.wait(started.fanout_id)
    assert (done.completed_children, done.cost_usd, len(model.asked)) == (3, 0.03, 3)


@pytest.mark.parametrize(("status", "then"), [(400, ("completed", 2)), (504, ("failed", 1))])
def test_a_call_that_may_be_billed_goes_on_counting(model, client, status, then):
    model.script = lambda asked: Refusal(status, {"x-should-retry": "false"})
    started = client.map("own.async", ["Go"], max_cost_usd=0.015)
    assert ended(client, started).status == "failed"
    model.script = turns("Done.")
    client.retry(started.fanout_id)
    assert (ended(client, started).status, len(model.asked)) == then


def test_an_answer_with_no_usage_is_charged_its_worst_case(model, client):
    model.usage = lambda asked: None
    assert ended(client, client.map("own.async", ["Go"], max_cost_usd=1)).cost_usd == 0.01


@pytest.mark.parametrize("name", ["own.async", "own.sync"])
def test_a_cancelled_agent_calls_nothing_more(model, client, calls, name):
    from fanout_apps.fanouts.models import Run

    cancelled = threading.Event()
    model.script = lambda asked: cancelled.wait(60) and call("look_up", word="a")
    started = client.map(name, ["Go"])
    eventually(lambda: model.asked, timeout=90)
    client.cancel(started.fanout_id)
    cancelled.set()

    assert ended(client, started).status == "cancelled"
    eventually(lambda: not Run.all_tenants.filter(stopping=True).exists(), timeout=60)
    assert (len(model.asked), calls()) == (1, [])


def test_a_stream_is_priced_in_a_function_that_takes_no_ctx(model, client):
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": "Do"}}]},
        {"choices": [{"index": 0, "delta": {"content": "ne."}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage},
    ]
    events = "".join(f"data: {json.dumps(chunk | each)}\n\n" for each in chunks)
    model.script = lambda asked: Garbled(f"{events}data: [DONE]\n\n".encode())

    result = ended(client, client.map("own.streamed", ["Go"]))
    assert (result.output, result.cost_usd) == ("Done.", 0.02)
