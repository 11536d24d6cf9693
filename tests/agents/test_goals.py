import json

from tests.agents.sharing import *  # noqa: F403 (fixtures)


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
