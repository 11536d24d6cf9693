import json

import pytest

from fanout_platform import FanoutError
from tests.agents.conftest import workload_writer
from tests.agents.scripted import Refusal, call, finish
from tests.agents.sharing import *  # noqa: F403 (fixtures)

ONE_TURN = {"mode": "SingleTurn"}
PEEKS = {"tools": {"mcp": [{"server": "ledger", "tools": ["peek"]}]}}


@pytest.fixture(scope="module")
def worker_options(folder):
    workloads = workload_writer(folder)
    roster = {
        "good": {},
        "broken": {},
        "mute": {},
        "empty": {},
        "chatty": {"budget": {"max_turns": 2}},
        "poor": {"budget": {"max_cost_usd": 0.01}},
        "offline": PEEKS,
        "hog": {},
        "_synthesis": ONE_TURN,
    }
    workloads(
        "mixed",
        roster,
        server={"transport": "stdio", "command": "no-such-server"},
        fanout={"max_concurrency": 1},
        budget={"max_turns": 15},
        hitl={"require_approval": True},
    )
    workloads("hush", {"broken": {}, "_synthesis": ONE_TURN})

    workloads("desk", {"triage": ONE_TURN, "billing": {}, "tech": {}, "_fallback": {}})
    lone = {"lone": {"output_schema": "../n.json"}}
    workloads("one", lone, schemas={"n.json": {"type": "integer"}})

    asker = {"tools": {"mcp": [], "builtin": ["request_operator_input"]}}
    roster = {"triage": ONE_TURN, "asker": asker, "_fallback": {}}
    workloads("ask", roster, budget={"max_wallclock_seconds": 600})

    def granting(name):
        return {"one": {"tools": {"mcp": [], "capabilities": [name]}}, "_synthesis": ONE_TURN}

    workloads("missing", granting("words.none"))
    workloads("mutating", granting("words.erase"))
    return {"FANOUT_WORKLOADS": folder / "workloads"}


def test_silent_analysts_are_named_with_their_causes(model, execute, client):
    def script(asked):
        return {
            "good": finish(summary="Fine"),
            "broken": Refusal(400),
            "mute": "I would rather chat.",
            "empty": finish(),
            "_synthesis": "One voice.",
        }.get(asked.who) or call("peek", topic="more")

    model.script = script

    waiting = execute(workload="mixed")

    [approval] = client.approvals.list().approvals
    assert (waiting.approval_id, approval.name) == (approval.approval_id, "approve-_synthesis")
    assert approval.proposal["report"] == "One voice."
    assert waiting.name == "mixed"
    [reason] = client.explain(waiting.execution_id).reasons
    assert reason.detail == "The workload mixed waits for an approval."
    causes = {each["name"]: each["reason"] for each in approval.proposal["silent"]}
    expected = {
        "broken": "400",
        "mute": "without a call to finish_task",
        "empty": "is empty",
        "chatty": "max_turns of 2",
        "poor": "max_cost_usd of $0.01",
        "offline": "The MCP server 'ledger'",
        "hog": "the workload mixed has no turn left",
    }
    assert list(causes) == list(expected)
    assert causes["chatty"].startswith("budget_exceeded: ")
    assert all(expected[name] in cause for name, cause in causes.items()), causes
    assert model.asked[-1].prompt.endswith(", ".join(expected))

    model.asked.clear()
    hushed = execute(workload="hush")
    assert hushed.status == "failed"
    assert "No analyst reported. Silent: broken (" in hushed.error_reason
    assert [asked.who for asked in model.asked] == ["broken"]


def test_a_router_and_a_lone_specialist(model, execute, client, settled):
    def script(asked):
        if asked.who == "triage":
            return asked.prompt
        if asked.who == "lone":
            return json.dumps({"result": json.loads(asked.prompt)})
        return Refusal(400) if asked.who in down else finish(summary=f"{asked.who} here")

    down = {"billing"}
    model.script = script

    for said, route in {
        " Tech. ": "tech",
        "tech or billing": "_fallback",
        " ": "_fallback",
    }.items():
        assert execute(workload="desk", input=said).output == {"summary": f"{route} here"}

    model.asked.clear()
    failed = execute(workload="desk", input="billing")
    down.clear()
    retried = settled(client.executions.retry(failed.execution_id))
    assert (failed.status, retried.output) == ("failed", {"summary": "billing here"})
    assert [asked.who for asked in model.asked] == ["triage", "billing", "billing"]

    model.asked.clear()
    assert execute(workload="one", input=7).output == 7
    assert "does not fit its schema" in execute(workload="one", input=[7]).error_reason
    assert len(model.asked) == 2
    assert model.asked[0].body["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize("advice", ["Restart it", [{"tool": "write", "arguments": {}}]])
def test_without_an_executor_a_proposed_change_is_only_advice(model, execute, advice):
    report = {"summary": "Slow", "proposed_change": advice}
    model.script = lambda asked: "tech" if asked.who == "triage" else finish(**report)

    done = execute(workload="desk", input="Help")

    assert (done.status, done.output) == ("completed", report)


def test_a_question_to_an_operator_stops_the_clock(model, execute, client, settled, database):
    def script(asked):
        if asked.who == "triage":
            return "asker"
        if asked.results:
            return finish(summary=json.loads(asked.results[0])["answer"])
        return call("request_operator_input", question="Which?")

    model.script = script

    waiting = execute(workload="ask")
    with database.cursor() as cursor:
        cursor.execute("UPDATE fanout_meter SET started_at = started_at - interval '1 day'")
        cursor.execute("UPDATE fanout_approval SET requested_at = requested_at - interval '1 day'")
    client.approve(waiting.approval_id, note="The blue one")

    assert settled(waiting).output == {"summary": "The blue one"}


def test_what_cannot_run_is_refused_before_any_model_call(model, execute, client):

    assert "no capability 'words.none'" in execute(workload="missing").error_reason
    assert "words.erase is not declared read_only" in execute(workload="mutating").error_reason
    for kind in ("specialist", "changes", "workload"):
        with pytest.raises(FanoutError, match="unknown_capability"):
            client.map(f"agent.execution.{kind}/mutating", [{"specialist": "one", "input": 1}])
    assert model.asked == []
