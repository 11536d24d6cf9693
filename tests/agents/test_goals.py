import json

import pytest

from fanout_apps.fanouts.catalog import publish
from fanout_platform.sdk import capabilities
from fanout_platform.tools.capabilities import declare_tools
from tests.agents.sharing import *  # noqa: F403 (fixtures)
from tests.support.waiting import eventually
from tests.tools.test_mcp_json import FRAGILE


def plan(*words, capability="words.shout"):
    tasks = [{"capabilityName": capability, "input": {"word": word}} for word in words]
    return json.dumps({"summary": "A plan", "stages": [{"tasks": tasks}] if tasks else []})


def test_a_goal_is_planned_once_from_the_catalog(model, execute, calls):
    model.script = lambda asked: plan("a", "b") if asked.prompt == "Shout" else plan()

    done = execute(goal="Shout")

    assert [child["summary"] for child in done.output["children"]] == ["A", "B"]
    [asked] = model.asked
    assert "Shout a word." in asked.system
    assert "agent.execution." not in asked.system
    assert "cannot be reached" in execute(goal="Fly").error_reason


def test_a_plan_that_would_be_refused_is_corrected_or_runs_nothing(model, execute, calls):
    def script(asked):
        corrected = asked.prompt == "learns" and "words.shout" in asked.said("user")[-1]
        if corrected:
            return plan("a")
        return plan(
            "a", capability="words.shot" if asked.prompt == "learns" else "agent.execution.plan"
        )

    model.script = script

    assert "no capability 'agent.execution.plan'" in execute(goal="sneaks").error_reason
    assert calls() == []
    assert execute(goal="learns").output == {"summary": "A"}


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_planner_gets_only_the_tools_that_the_file_gives_to_agents(
    model, client, tenant, tmp_path, monkeypatch, is_remote
):
    name = "remote" if is_remote else "local"
    servers = {name: FRAGILE | {"fanout": {"read_only": ["put"]}}}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    monkeypatch.setattr(capabilities, "declared", [])
    declare_tools([path])
    publish(capabilities.declared, tenant=tenant if is_remote else None)
    stages = [
        {"tasks": [{"capabilityName": f"{name}.writ", "input": {"do": "it"}}]},
        {"reduce": f"{name}.write"},
        {"tasks": [{"capabilityName": f"{name}.write", "input": {"do": "it"}}]},
    ]
    first = json.loads(plan("a"))["stages"][0]
    model.script = lambda asked: json.dumps({"stages": [first, stages.pop(0)]})

    started = client.executions.start(goal="Write")
    eventually(lambda: not stages)

    shown = model.asked[0].system
    assert f"{name}.put" in shown
    assert "words.erase" in shown
    assert f"{name}.write" not in shown
    assert f"{name}.peek" not in shown  # whatever its server says of it
    assert f"{name}.write" not in model.asked[1].said("user")[-1]  # nor as a suggestion
    assert f"no capability '{name}.write'" in model.asked[2].said("user")[-1]
    done = client.executions.get(started.execution_id, wait_seconds=30)
    assert f"no capability '{name}.write'" in done.error_reason
