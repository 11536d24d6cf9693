import json
import sys
import threading
import time

import pytest

from fanout_platform import FanoutError
from tests.agents.conftest import LEDGER
from tests.agents.scripted import Refusal, call, finish
from tests.support.processes import free_port
from tests.support.waiting import eventually

ONE_TURN = {"mode": "SingleTurn"}
PEEKS = {"tools": {"mcp": [{"server": "ledger", "tools": ["peek"]}]}}
SIX = ["zeta", "alpha", "mu", "beta", "omega", "gamma"]


@pytest.fixture
def http_ledger(processes, tmp_path):
    port = free_port()
    process = processes.start(sys.executable, LEDGER, tmp_path / "calls", port)
    eventually(lambda: "Uvicorn running" in process.log.read_text(), timeout=90)
    url = f"http://127.0.0.1:{port}/mcp"
    return {"transport": "http", "url": url, "auth": {"bearer_env": "LEDGER_TOKEN"}}


def test_analysts_are_bounded_and_isolated_and_synthesis_sees_only_findings(
    model, workloads, http_ledger, start_worker, execute, logged
):
    overlap = threading.Barrier(2, timeout=90)

    def script(asked):
        if asked.who == "_synthesis":
            return "All is well."
        if not asked.results:
            if asked.who in SIX[:2]:
                overlap.wait()
            time.sleep(0.8 if asked.who == "zeta" else 0.2)
            return call("peek", topic=asked.who)
        return Refusal(400) if asked.who == "mu" else finish(summary=f"finding of {asked.who}")

    model.script = script
    roster = dict.fromkeys(SIX, PEEKS) | {"_synthesis": ONE_TURN}
    folder = workloads("six", roster, server=http_ledger, fanout={"max_concurrency": 2})
    start_worker(FANOUT_WORKLOADS=folder, LEDGER_TOKEN="sesame")

    done = execute(workload="six", input={"incident": "the-input"})

    assert (done.status, done.output) == ("partial", "All is well."), done.error_reason
    assert model.most_at_once == 2
    *branches, synthesis = model.asked
    for asked in branches:
        assert asked.prompt == '{"incident":"the-input"}'
        assert asked.tools == ["peek", "finish_task"]
        assert asked.results in ([], [f"secret-of-{asked.who}"])
        assert asked.text.count("secret-of-") == len(asked.results)
    assert sorted(asked.who for asked in branches if asked.results) == sorted(SIX)
    findings = [f'## {name}\n{{"summary":"finding of {name}"}}' for name in SIX if name != "mu"]
    assert [message["content"] for message in synthesis.body["messages"]] == [
        "_synthesis is your name.",
        "\n\n".join(["# Findings", *findings, "# Silent analysts\nmu"]),
    ]
    events = logged("agent.tool.called")
    assert {(e["tool"], e["branch"]) for e in events} == {("peek", f"branch_{n}") for n in SIX}


def test_silent_analysts_are_named_with_their_causes(
    model, workloads, start_worker, execute, client
):
    def script(asked):
        return {
            "good": finish(summary="Fine"),
            "broken": Refusal(400),
            "mute": "I would rather chat.",
            "empty": finish(),
            "_synthesis": "One voice.",
        }.get(asked.who) or call("peek", topic="more")

    model.script = script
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
    start_worker(FANOUT_WORKLOADS=workloads("hush", {"broken": {}, "_synthesis": ONE_TURN}))

    waiting = execute(workload="mixed")

    [approval] = client.approvals.list().approvals
    assert (waiting.approval_id, approval.name) == (approval.approval_id, "approve-_synthesis")
    assert approval.proposal["report"] == "One voice."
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
    assert all(expected[name] in cause for name, cause in causes.items()), causes
    assert model.asked[-1].prompt.endswith(", ".join(expected))

    model.asked.clear()
    hushed = execute(workload="hush")
    assert hushed.status == "failed"
    assert "No analyst reported. Silent: broken (" in hushed.error_reason
    assert [asked.who for asked in model.asked] == ["broken"]


def test_a_router_and_a_lone_specialist(model, workloads, start_worker, execute, client, settled):
    def script(asked):
        if asked.who == "triage":
            return asked.prompt
        if asked.who == "lone":
            return json.dumps({"result": json.loads(asked.prompt)})
        return Refusal(400) if asked.who in down else finish(summary=f"{asked.who} here")

    down = {"billing"}
    model.script = script
    workloads("desk", {"triage": ONE_TURN, "billing": {}, "tech": {}, "_fallback": {}})
    lone = {"lone": {"output_schema": "../n.json"}}
    folder = workloads("one", lone, schemas={"n.json": {"type": "integer"}})
    start_worker(FANOUT_WORKLOADS=folder)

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


def test_a_question_to_an_operator_stops_the_clock(
    model, workloads, start_worker, execute, client, settled, database
):
    def script(asked):
        if asked.who == "triage":
            return "asker"
        if asked.results:
            return finish(summary=json.loads(asked.results[0])["answer"])
        return call("request_operator_input", question="Which?")

    model.script = script
    asker = {"tools": {"mcp": [], "builtin": ["request_operator_input"]}}
    roster = {"triage": ONE_TURN, "asker": asker, "_fallback": {}}
    start_worker(FANOUT_WORKLOADS=workloads("ask", roster, budget={"max_wallclock_seconds": 600}))

    waiting = execute(workload="ask")
    with database.cursor() as cursor:
        cursor.execute("UPDATE fanout_meter SET started_at = started_at - interval '1 day'")
        cursor.execute("UPDATE fanout_approval SET requested_at = requested_at - interval '1 day'")
    client.approve(waiting.approval_id, note="The blue one")

    assert settled(waiting).output == {"summary": "The blue one"}


def test_what_cannot_run_is_refused_before_any_model_call(
    model, workloads, start_worker, execute, client
):
    def granting(name):
        return {"one": {"tools": {"mcp": [], "capabilities": [name]}}, "_synthesis": ONE_TURN}

    workloads("missing", granting("words.none"))
    start_worker(FANOUT_WORKLOADS=workloads("mutating", granting("words.erase")))

    assert "no capability 'words.none'" in execute(workload="missing").error_reason
    assert "words.erase is not declared read_only" in execute(workload="mutating").error_reason
    for kind in ("specialist", "changes", "workload"):
        with pytest.raises(FanoutError, match="unknown_capability"):
            client.map(f"agent.execution.{kind}/mutating", [{"specialist": "one", "input": 1}])
    assert model.asked == []


@pytest.mark.parametrize(
    ("front", "auth", "cause"),
    [
        ({"tools": {"builtin": ["browse"]}}, None, "no built-in tool 'browse'"),
        ({}, {"oauth": {}}, "auth 'oauth', which is not supported"),
    ],
)
def test_a_worker_refuses_a_workload_that_it_cannot_run(workloads, monkeypatch, front, auth, cause):
    from fanout_apps.agents.folders import given_workloads

    server = {"transport": "http", "url": "https://tools.example/mcp", "auth": auth}
    folder = workloads("odd", {"triage": ONE_TURN, "_fallback": front}, server=server)
    monkeypatch.setenv("FANOUT_WORKLOADS", str(folder))
    with pytest.raises(FanoutError, match=cause):
        given_workloads()
