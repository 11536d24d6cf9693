import sys
import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from fanout_apps.agents.llm.options import check_options, with_protocol
from fanout_apps.fanouts.models import Run, Throttle, ThrottledStart
from fanout_platform import FanoutError
from tests.agents.protocols import PROTOCOLS, Usage
from tests.agents.scripted import Garbled, Refusal, Stopped, Trouble, call
from tests.support.processes import FANOUT
from tests.support.waiting import eventually


def test_a_429_holds_the_models_agents_back_and_burns_no_attempt(model, start_worker, agents):
    all_here = threading.Barrier(4, timeout=90)

    def is_held():
        try:
            return Throttle.objects.filter(hold_until__isnull=False).exists()
        finally:
            connection.close()

    def script(asked):
        if model.asked.index(asked) >= 4:
            return "Done."
        if all_here.wait() == 0:
            refused_at.append(max(each.at for each in model.asked))
            return Refusal(429, {"Retry-After": "3"}, "rate_limit_exceeded")
        eventually(is_held)
        return call("agent_subagent_siblings")

    refused_at = []
    model.script = script
    start_worker(processes=2, concurrency=2)

    runs = agents(*[{"prompt": f"Task {n}"} for n in range(5)])

    assert [run.status for run in runs] == ["completed"] * 5
    assert len(model.asked) == 9
    assert min(asked.at for asked in model.asked[4:]) >= refused_at[0] + 3
    assert set(Run.all_tenants.values_list("losses", "failures")) == {(0, 0)}


def test_a_429_holds_back_no_other_model(model, start_worker, client, agents):
    model.script = lambda asked: (
        "Done."
        if asked.body["model"] == "small"
        else Refusal(429, {"Retry-After": "600"}, "rate_limit_exceeded")
    )
    start_worker(FANOUT_MODEL_SMALL="openai:small")
    for count in (1, 2):
        client.map("agent.run", [{"prompt": "Go"}])
        waiting = Run.all_tenants.filter(status="waiting")
        eventually(lambda: waiting.count() == count, timeout=25)  # noqa: B023

    other = client.map("agent.run", [{"prompt": "Go", "tier": "small"}], wait_seconds=30)

    assert other.status == "completed"
    assert [asked.body["model"] for asked in model.asked] == ["scripted", "small"]


def test_agents_of_one_model_stay_in_the_queue_while_it_is_held(model, start_worker, client):
    model.script = lambda asked: Refusal(429, {"Retry-After": "600"}, "rate_limit_exceeded")
    start_worker(concurrency=1)

    started = client.map("agent.run", [{"prompt": "Go"}] * 3)

    def reasons():
        return {each.code: each.runs for each in client.explain(started.fanout_id).reasons}

    eventually(lambda: reasons() == {"backoff": 1, "rate_limited": 2}, timeout=60)


def test_one_call_cannot_hold_the_others_back_for_long(model, start_worker, client, agents):
    def held_until():
        try:
            return Throttle.objects.get(key="agent.model openai:scripted").hold_until
        finally:
            connection.close()

    def script(asked):
        if asked.prompt == "day":
            return Trouble("rate_limit", wait=86400)
        holds.append(held_until())
        return Trouble("rate_limit", wait=0.05) if len(holds) < 9 else "Through."

    holds = []
    model.script = script
    start_worker()

    [stubborn] = agents({"prompt": "stubborn"})

    assert stubborn.status == "completed"
    assert len(set(holds) - {None}) == 5

    client.map("agent.run", [{"prompt": "day"}])
    eventually(lambda: held_until() != holds[-1])
    assert held_until() < timezone.now() + timedelta(minutes=11)


def test_outages_are_retried_within_bounds_and_refusals_are_not(model, start_worker, agents):
    def times(prompt):
        return sum(asked.prompt == prompt for asked in model.asked)

    def script(asked):
        if asked.prompt == "hangs" and times("hangs") == 1:
            return model.hang()
        return {
            "blip": Refusal(503) if times("blip") == 1 else "Back.",
            "down": Refusal(500),
            "denied": Refusal(401),
            "broke": Refusal(429, code="insufficient_quota"),
        }.get(asked.prompt, "Back.")

    model.script = script
    start_worker(FANOUT_MODEL_RETRIES=2, FANOUT_MODEL_TIMEOUT_SECONDS=5)

    prompts = ["blip", "hangs", "down", "denied", "broke"]
    blip, hangs, down, denied, _ = agents(*[{"prompt": prompt} for prompt in prompts])

    assert blip.output["result"] == hangs.output["result"] == "Back."
    assert "500" in down.error_reason
    assert "401" in denied.error_reason
    assert [times(prompt) for prompt in prompts] == [2, 2, 3, 1, 1]


def test_a_stream_that_breaks_off_is_no_answer(model, start_worker, agents, logged):
    def script(asked):
        text = "Hal" if len(model.asked) == 1 else "Whole."
        events = claude.events(claude.render(asked, text, [], None, Usage(100, 10)))
        return Garbled("".join(events[:3] if text == "Hal" else events).encode())

    claude, model.script = PROTOCOLS["anthropic"], script
    prices = '{"claude-sonnet-5-5": {"input": 0, "output": 1000}}'
    # Anthropic's client streams when the answer may be this long.
    start_worker(
        FANOUT_MODEL=claude.model, FANOUT_MODEL_MAX_TOKENS=30000, FANOUT_MODEL_PRICES=prices
    )

    [run] = agents({"prompt": "Go"})

    assert run.output["result"] == "Whole."
    assert [each["costUsd"] for each in logged("agent.model.called")] == [30, 0.01]


def test_the_model_rate_holds_across_workers(model, start_worker, client):
    model.script = lambda asked: call("agent_subagent_siblings")
    start_worker(processes=2, concurrency=2, FANOUT_MODEL_RATE="7/h")

    client.map("agent.run", [{"prompt": "Go on"}] * 4)

    eventually(lambda: Run.all_tenants.filter(status="waiting").count() == 4, timeout=90)
    assert len(model.asked) == 7


def test_a_short_wait_for_the_rate_keeps_the_attempt(model, start_worker, agents):
    start_worker(FANOUT_MODEL_RATE="2/s")

    runs = agents(*[{"prompt": "Go"}] * 6)

    booked = sorted(ThrottledStart.objects.values_list("at", flat=True))
    assert all((b - a).total_seconds() >= 1 for a, b in zip(booked, booked[2:], strict=False))
    assert [(run.status, run.attempts) for run in runs] == [("completed", 1)] * 6
    assert len(booked) >= 2


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FANOUT_MODEL_RATE", "fast"),
        ("FANOUT_MODEL_TOKEN_RATE", "200k"),
        ("FANOUT_MODEL_PRICES", "3,15"),
        ("FANOUT_MODEL_PRICES", '{"m": {"input": -1, "output": 1}}'),
        ("FANOUT_MODEL_MAX_TOKENS", "0"),
        ("FANOUT_MODEL_CACHE", "maybe"),
    ],
)
def test_a_bad_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(FanoutError, match=name):
        check_options()


@pytest.mark.parametrize(
    ("setting", "name", "module", "install"),
    [
        ("FANOUT_MODEL", "anthropic:m", "anthropic", "its extra `anthropic`"),
        ("FANOUT_MODEL_SMALL", "google:m", "google.genai", "its extra `google`"),
        ("FANOUT_MODEL", "gateway/google-cloud:m", "google.genai", "pydantic-ai-slim[google]"),
        ("FANOUT_MODEL", "groq:m", "groq", 'pip install "pydantic-ai-slim[groq]"'),
    ],
)
def test_a_missing_client_is_named_with_its_command(monkeypatch, setting, name, module, install):
    monkeypatch.setenv(setting, name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(FanoutError) as refusal:
        check_options()
    assert install in refusal.value.detail


def test_a_worker_does_not_start_without_a_specialists_client(
    model, processes, workloads, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['anthropic'] = None")
    folder = workloads("one", {"lone": {"model": "anthropic:claude-sonnet-5-5"}})

    worker = processes.start(
        FANOUT, "worker", "--workloads", folder, PYTHONPATH=tmp_path, **model.environment
    )

    eventually(lambda: worker.poll() or "is ready" in worker.log.read_text(), timeout=90)
    assert 'pip install "pydantic-ai-slim[anthropic]" [worker_failed]' in worker.log.read_text()
    assert worker.wait(timeout=30) != 0


@pytest.mark.parametrize(
    ("url", "name", "used"),
    [
        ("", "openai:m", "openai:m"),
        ("https://api.openai.com/v1", "openai:m", "openai:m"),
        ("http://127.0.0.1:8080/v1", "openai:m:8b", "openai-chat:m:8b"),
        ("http://127.0.0.1:8080/v1", "openai-responses:m", "openai-responses:m"),
    ],
)
def test_a_compatible_server_is_asked_with_chat_completions(monkeypatch, url, name, used):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert with_protocol(name) == used


def test_a_model_that_needs_the_responses_api_is_told_its_name(model, start_worker, agents):
    model.script = lambda asked: Refusal(400, message=asked.prompt)
    start_worker()

    refusals = ["No tools here. " * 30 + "Use /v1/responses.", "Use `OpenAIResponsesModel`.", "No"]
    *needy, other = agents(*({"prompt": each} for each in refusals))

    assert all("openai-responses:scripted" in each.error_reason[:200] for each in needy)
    assert "openai-responses" not in other.error_reason


def test_gemini_makes_no_request_that_was_not_reserved(model, start_worker, agents):
    model.script = lambda asked: Stopped("continued", "And so") if len(model.asked) < 9 else "on."
    start_worker(FANOUT_MODEL=PROTOCOLS["gemini"].model)

    [run] = agents({"prompt": "Go on", "budget": {"max_turns": 1}})

    assert len(model.asked) == 1
    assert run.status == "failed"
