import json
import time

import pytest

from fanout_platform.db.statements import query
from tests.agents.scripted import Refusal, call, finish
from tests.support.processes import family, kill
from tests.support.waiting import eventually


def longest(asked):
    return asked.body["max_completion_tokens"]


def never_done(asked):
    return call("agent_subagent_siblings")


def test_twenty_branches_never_pass_one_cost_budget(model, start_worker, client):
    model.script = lambda asked: time.sleep(0.3) or never_done(asked)
    model.usage = lambda asked: (100, longest(asked))
    start_worker(processes=2, concurrency=10, FANOUT_MODEL_MAX_TOKENS=1024)

    started = client.map("agent.run", [{"prompt": "Spend"}] * 20, max_cost_usd=5)
    done = client.wait(started.fanout_id)

    billed = sum(map(longest, model.asked)) / 1000
    assert 5 - 0.256 < billed <= 5
    assert done.cost_usd == pytest.approx(billed)
    assert all("budget_exceeded" in child.error_reason for child in done.children)


def test_branches_wait_for_reservations_that_turn_out_unspent(model, start_worker, agents):
    model.script = lambda asked: time.sleep(0.1) or "Cheap."
    start_worker(FANOUT_MODEL_MAX_TOKENS=1000)

    runs = agents(*[{"prompt": "Save"}] * 8, max_cost_usd=2.5)

    assert [run.status for run in runs] == ["completed"] * 8
    assert model.most_at_once <= 2


def test_each_budget_binds_an_agent_and_all_below_it(model, start_worker, agents):
    def script(asked):
        name = asked.prompt.split()[0]
        if name == "time":
            return model.hang()
        if name.endswith("child") or name == "runaway":
            return never_done(asked)
        if asked.results:
            return finish(
                summary="Split", delegatedFanoutId=json.loads(asked.results[0])["fanoutId"]
            )
        child = {"capabilityName": "agent.run", "input": {"prompt": f"{name}-child"}}
        return call("agent_subagent_dispatch", tasks=[child] * 4)

    model.script = script
    model.usage = lambda asked: (100, 100)
    start_worker(FANOUT_MODEL_MAX_TOKENS=100)

    # From here on, a run's key has more than 32 bits.
    query("SELECT count(nextval('fanout_fanout_id_seq')) FROM generate_series(1, 2048)", None)
    turns, cost, slow, runaway = agents(
        {"prompt": "turns", "budget": {"max_turns": 7}},
        {"prompt": "cost", "budget": {"maxCostUsd": 0.95}},
        {"prompt": "time", "budget": {"max_wallclock_seconds": 1}},
        {"prompt": "runaway"},
    )

    def asked_by(name):
        return sum(asked.prompt.startswith(name) for asked in model.asked)

    assert (asked_by("turns"), asked_by("cost"), asked_by("runaway")) == (7, 9, 50)
    assert "max_turns of 7" in turns.error_reason
    assert "max_cost_usd of $0.95" in cost.error_reason
    assert "max_wallclock_seconds of 1" in slow.error_reason
    assert "took 50 turns" in runaway.error_reason


def test_a_call_that_died_with_its_worker_still_counts(model, start_worker, client):
    model.script = lambda asked: model.hang() if len(model.asked) == 2 else never_done(asked)
    model.usage = lambda asked: None
    supervisor = start_worker(FANOUT_MODEL_MAX_TOKENS=100)
    started = client.map("agent.run", [{"prompt": "Go", "budget": {"max_cost_usd": 0.35}}])
    eventually(lambda: len(model.asked) == 2, timeout=90)
    kill(family(supervisor)[1:])

    done = client.wait(started.fanout_id)

    assert "budget_exceeded" in done.children[0].error_reason
    assert len(model.asked) == 3
    assert done.cost_usd == 0.2


def test_a_call_that_a_gateway_gave_up_on_still_counts(model, start_worker, agents):
    model.script = lambda asked: Refusal(int(asked.prompt.split()[0]), {"retry-after-ms": "1"})
    start_worker(FANOUT_MODEL_MAX_TOKENS=100)

    budget = {"max_cost_usd": 0.25}
    lost, refused = agents(*({"prompt": status, "budget": budget} for status in ("504", "503")))

    assert "budget_exceeded" in lost.error_reason
    assert sum(asked.prompt.startswith("504") for asked in model.asked) == 2
    assert "model_failed" in refused.error_reason


def test_a_cost_budget_needs_a_price(model, start_worker, agents):
    start_worker(FANOUT_MODEL_PRICES="", FANOUT_MODEL_SMALL="openai-chat:gpt-4o-mini")

    [free] = agents({"prompt": "free"})
    capped, listed = agents({"prompt": "capped"}, {"prompt": "x", "tier": "small"}, max_cost_usd=1)

    assert free.status == "completed"
    assert "unknown_price" in capped.error_reason
    assert "FANOUT_MODEL_PRICES" in capped.error_reason
    assert 0 < listed.cost_usd < 0.001
    assert [asked.prompt for asked in model.asked] == ["free", "x"]
