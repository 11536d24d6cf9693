import json

import pytest

from fanout_platform import FanoutError
from tests.agents.scripted import Refusal, call, finish
from tests.agents.sharing import *  # noqa: F403 (fixtures)
from tests.support.waiting import eventually

NUMBER = {"$defs": {"n": {"type": "integer"}}, "type": "array", "items": {"$ref": "#/$defs/n"}}


def test_an_agent_calls_its_tools_and_every_call_is_logged(model, agents, calls, logged):
    turns = [
        call("words_shout", word="hi") + call("words_count", input="four"),
        call("words_shout", word="boom") + call("words_shout", wrong=1) + call("words_erase"),
        finish(summary="Shouted", result={"loud": "HI"}),
    ]
    model.script = lambda asked: turns[len(model.asked) - 1]

    [run] = agents({"prompt": "Shout \0\ud800", "tools": ["words.shout", "words.count"]})

    assert run.output == {"summary": "Shouted", "result": {"loud": "HI"}}, run.error_reason
    assert calls() == ["shout hi", "count four", "shout boom"]
    shouted, counted, raised, misfit, unknown = model.asked[-1].results
    assert (shouted, counted) == ('{"summary":"HI"}', '{"summary":"four has 4 letters"}')
    assert "too loud" in raised
    assert "does not fit" in misfit
    assert "no tool 'words_erase'" in unknown
    tools = [each["tool"] for each in logged("agent.tool.called")]
    assert tools == ["words.shout", "words.count", "words.shout", "words.shout"]
    figures = logged("agent.model.called")
    assert [(e["inputTokens"], e["outputTokens"], e["costUsd"]) for e in figures] == [
        (100, 10, 0.01)
    ] * 3
    assert run.cost_usd == 0.03


def test_a_single_turn_has_no_tools_and_is_held_to_its_schema(model, agents):
    both = {"type": "object", "properties": {"summary": {"type": "string"}, "result": NUMBER}}
    both["$defs"] = NUMBER["$defs"]
    said = {"text": "Hi.", "list": '{"result": [1]}', "both": '{"summary": "a", "result": [2]}'}
    model.script = lambda asked: said[asked.prompt]

    *runs, refused = agents(
        {"prompt": "text", "singleTurn": True},
        {"prompt": "list", "singleTurn": True, "outputSchema": NUMBER},
        {"prompt": "both", "singleTurn": True, "outputSchema": both},
        {"prompt": "text", "singleTurn": True, "tools": ["words.shout"]},
    )

    assert [run.output["result"] for run in runs] == ["Hi.", [1], {"summary": "a", "result": [2]}]
    assert [bool(asked.tools) for asked in model.asked] == [False] * 3
    assert "singleTurn calls no tools" in refused.error_reason


def test_answers_and_refusals(model, agents):
    def script(asked):
        if asked.prompt == "numbers":
            return finish(summary="Two", result=[1, 2] if asked.results else ["one"])
        return {"plain": "Paris.", "fenced": "```json\n[3]\n```"}.get(asked.prompt, "No JSON.")

    model.script = script

    plain, numbers, fenced, stubborn, mutating, missing, unschema = agents(
        {"prompt": "plain", "tier": "small"},
        {"prompt": "numbers", "outputSchema": NUMBER, "tier": "frontier"},
        {"prompt": "fenced", "outputSchema": NUMBER},
        {"prompt": "stubborn", "outputSchema": NUMBER},
        {"prompt": "refused", "tools": ["words.erase"]},
        {"prompt": "refused", "tools": ["words.none"]},
        {"prompt": "refused", "outputSchema": {"type": "colour"}},
    )

    assert plain.output == {"summary": "Paris.", "result": "Paris."}
    assert numbers.output == {"summary": "Two", "result": [1, 2]}
    assert fenced.output["result"] == [3]
    assert "not valid JSON" in stubborn.error_reason
    assert "words.erase is not declared read_only" in mutating.error_reason
    assert "no capability 'words.none'" in missing.error_reason
    assert "outputSchema is not a valid" in unschema.error_reason
    models = {asked.prompt: asked.body["model"] for asked in model.asked}
    assert (models["plain"], models["numbers"]) == ("little", "scripted")
    assert "refused" not in models


def subtasks(*prompts, **extra):
    tasks = [{"capabilityName": "agent.run", "input": {"prompt": p, **extra}} for p in prompts]
    return call("agent_subagent_dispatch", tasks=tasks)


def test_an_agent_delegates_or_waits_for_its_children(model, agents, client, logged):
    def script(asked):
        if asked.prompt.startswith("part"):
            return finish(summary=f"{asked.prompt} done", result="long " * 50)
        if not asked.results:
            return subtasks("part a", "part b")
        fanout = json.loads(asked.results[0])["fanoutId"]
        if asked.prompt == "delegate":
            return finish(summary="Split", delegatedFanoutId=fanout)
        if len(asked.results) == 1:
            return call("agent_subagent_aggregate", fanoutId=fanout)
        children = json.loads(asked.results[1])["children"]
        if len(asked.results) == 2:
            return call("agent_subagent_result_get", runId=children[0]["runId"])
        return finish(summary=" + ".join(child["summary"] for child in children))

    model.script = script

    delegated, combined = agents({"prompt": "delegate"}, {"prompt": "combine"})

    assert client.status(delegated.output["delegatedFanoutId"]).completed_children == 2
    assert combined.output["summary"] == "part a done + part b done"
    *_, aggregate, fetched = [a for a in model.asked if a.prompt == "combine"][-1].results
    assert "long" not in aggregate
    assert "long" in fetched
    assert [e["turn"] for e in logged("agent.model.called") if e.get("afterAggregate")] == [3]
    assert "delegatedFanoutId" in model.asked[0].system


def waits_for_its_parts(down):
    def script(asked):
        if asked.prompt.startswith("part"):
            return Refusal(400) if asked.prompt in down else finish(summary=asked.prompt)
        if not asked.results:
            return subtasks("part a", "part b")
        if len(asked.results) == 1:
            fanout = json.loads(asked.results[0])["fanoutId"]
            return call("agent_subagent_aggregate", fanoutId=fanout)
        children = json.loads(asked.results[1])["children"]
        return finish(summary=" + ".join(child["status"] for child in children))

    return script


def test_a_deep_retry_repeats_only_an_agents_turns_after_its_join(model, agents, client):
    model.script = waits_for_its_parts(down := {"part b"})
    [run] = agents({"prompt": "combine"})
    assert run.output["summary"] == "completed + failed"

    down.clear()
    model.asked.clear()
    assert client.retry(run.fanout_id, deep=True).retried == 2

    assert client.wait(run.fanout_id).children[0].summary == "completed + completed"
    assert [asked.prompt for asked in model.asked] == ["part b", "combine"]


def test_no_retry_is_advised_for_an_agents_own_budget(model, agents, client):
    model.script = lambda asked: call("agent_subagent_siblings")
    [run] = agents({"prompt": "Look", "budget": {"max_turns": 1}}, max_cost_usd=100)
    [reason] = client.explain(run.fanout_id).reasons
    assert reason.code == "budget_exceeded"
    assert "--max-cost-usd" not in reason.remedy


def test_pointers_to_delegated_work_are_no_conflict(model, client):
    def script(asked):
        if asked.prompt == "part":
            return "Done."
        if not asked.results:
            return subtasks("part")
        return finish(summary="Split", delegatedFanoutId=json.loads(asked.results[0])["fanoutId"])

    model.script = script

    done = client.wait(client.map("agent.run", [{"prompt": "Split"}] * 2).fanout_id)

    assert len({child.delegated_fanout_id for child in done.children}) == 2
    assert done.conflicts == []


def test_an_agent_cannot_reach_past_its_grant(model, agents, calls):
    def script(asked):
        if asked.prompt == "other":
            return finish(summary="Other's summary", result="Other's payload")
        if not asked.results:
            eventually(lambda: len(model.asked) == 2)
            erase = {"capabilityName": "words.erase", "input": {"word": "all"}}
            return (
                call("agent_subagent_dispatch", tasks=[erase])
                + subtasks("part", tools=["words.count"])
                + call("agent_subagent_siblings")
            )
        if len(asked.results) == 3:
            [sibling] = json.loads(asked.results[2])["siblings"]
            return call("agent_subagent_result_get", runId=sibling["runId"])
        return "Gave up."

    model.script = script

    agents({"prompt": "greedy", "tools": ["words.shout"]}, {"prompt": "other"})

    erased, passed_on, _, fetched = model.asked[-1].results
    assert "can dispatch only" in erased
    assert "cannot pass on ['words.count']" in passed_on
    assert "only the runs that you dispatched" in fetched
    assert calls() == []


def test_odd_replies_do_not_break_the_loop(model, agents):
    def script(asked):
        if asked.results:
            return finish(summary=asked.results[0], result="\0\ud800")
        [garbled] = call("words_shout")
        garbled["function"]["arguments"] = '{"word": "\ud800'
        return {
            "text": "nul \0 lone \ud800",
            "name": call("no\0such\ud800"),
            "arguments": [garbled],
            "empty": "",
        }[asked.prompt]

    model.script = script

    prompts = ("text", "name", "arguments", "empty")
    text, name, arguments, empty = agents(
        *({"prompt": p, "tools": ["words.shout"]} for p in prompts)
    )

    assert [run.error_reason for run in (text, name, arguments)] == [None] * 3
    assert text.output["summary"].startswith("nul ")
    assert "there is no tool" in name.output["summary"]
    assert "not valid JSON" in arguments.output["summary"]
    assert "The reply is empty" in empty.error_reason


def test_an_answer_is_reused_for_the_same_task_and_model(model, agents, client):
    task = {"prompt": "Hi", "cache": "1d"}
    agents(task, task | {"tier": "small"}, {"prompt": "Once"})
    assert sorted(each.body["model"] for each in model.asked) == ["little", "scripted", "scripted"]

    runs = agents(
        {"cache": "2h", "tools": [], "prompt": "Hi", "tier": "frontier"},  # the same model
        task | {"tier": "small"},
        {"prompt": "Hi"},
        task | {"prompt": "Once"},
        task | {"singleTurn": True},
    )

    assert [each.cached for each in runs] == [True, True, False, False, False]
    assert client.aggregate(runs[0].fanout_id).saved_usd >= 0.01
    with pytest.raises(FanoutError, match="cache"):
        agents(task | {"cache": "always"})
