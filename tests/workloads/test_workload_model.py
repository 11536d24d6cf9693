import json
import shutil
import subprocess
import sys

import pytest
from pydantic import ValidationError

from fanout_platform.errors import FanoutError
from fanout_platform.workloads import Budget, Workload


def test_report_gives_the_defaults(folder):
    assert folder.load().report() == {
        "shape": "fanout",
        "analysts": ["licences", "docs"],
        "maxConcurrency": 4,
        "requireApproval": False,
        "notes": [],
    }


def test_settings_reach_the_model(folder):
    folder.manifest(
        "fanout: {max_concurrency: 2}\nhitl: {require_approval: true}\nbudget: {max_cost_usd: 1.5}"
    )
    folder.specialist("_synthesis", "tier: frontier\nbudget: {max_turns: 3}", "A\n---\n{{ b }}")
    workload = folder.load()
    assert (workload.max_concurrency, workload.require_approval) == (2, True)
    assert workload.budget == Budget(max_cost_usd=1.5)
    synthesis = workload.synthesis
    assert (synthesis.tier, synthesis.budget.max_turns) == ("frontier", 3)
    assert synthesis.prompt == "A\n---\n{{ b }}"


def test_a_stored_workload_needs_no_folder_and_keeps_property_order(folder):
    workload = folder.load()
    stored = json.dumps(workload.model_dump(mode="json"), sort_keys=True)
    shutil.rmtree(folder.path)
    restored = Workload.model_validate_json(stored)
    assert restored == workload
    assert list(restored.specialist("licences").output_schema["properties"]) == ["z", "a"]


def test_nothing_in_a_workload_can_be_changed(folder):
    workload = folder.load()
    with pytest.raises(ValidationError):
        workload.roster[0].capability = "change_executor"
    workload.roster[0].output_schema.clear()
    assert hash(workload) == hash(folder.load())


@pytest.mark.parametrize(
    ("front", "handed"),
    [
        ("", ["read", "search"]),
        ("tools: {mcp: [{server: repo}]}", ["read", "search"]),
        ("tools: {mcp: [{server: repo, tools: [read, write]}]}", ["read"]),
        ("tools: {mcp: [{server: repo, tools: []}]}", []),
        ("tools: {mcp: []}", []),
        ("mode: SingleTurn\ntools: {mcp: [{server: repo}]}", []),
    ],
)
def test_only_granted_read_only_tools_are_handed_over(graph, front, handed):
    graph.specialist("_fallback", front)
    workload = graph.load()
    tools = ["read", "search", "write", "unlisted"]
    assert [t for t in tools if workload.may_use(workload.fallback, "repo", t)] == handed
    assert not workload.may_use(workload.fallback, "other", "read")


def test_the_change_executor_is_held_to_its_grant(graph):
    grant = "tools: {mcp: [{server: repo, tools: [write]}]}"
    graph.specialist("fixer", f"capability: change_executor\n{grant}")
    workload = graph.load()
    assert workload.may_use(workload.change_executor, "repo", "write")
    assert not workload.may_use(workload.change_executor, "repo", "unlisted")


def test_a_workload_cannot_make_a_capability_read_only(folder):
    folder.specialist("docs", "tools: {mcp: [], capabilities: [read]}")
    workload = folder.load()
    docs = workload.specialist("docs")
    assert workload.may_use_capability(docs, "read", read_only=True)
    assert not workload.may_use_capability(docs, "read", read_only=False)
    assert not workload.may_use_capability(docs, "search", read_only=True)


def test_what_has_no_effect_is_noted(graph):
    sections = ["mode", "edge_trigger", "monitor", "a2a", "agui"]
    graph.manifest(
        "".join(f"{key}: {{any: [thing]}}\n" for key in sections) + "hitl: {on_mutation: apply}",
        roster="router, docs, _fallback",
    )
    graph.specialist("router", "mode: SingleTurn\ntools: {builtin: [x]}")
    graph.specialist("docs", "tools: {mcp: [{server: repo, tools: [write]}]}")
    expected = [*sections, "hitl.on_mutation", "SingleTurn", "'write'", "fixer", "licences"]
    for word, note in zip(expected, graph.load().notes, strict=True):
        assert word in note


def test_other_auth_passes_with_a_note_and_cannot_start(folder):
    folder.server(transport="http", url="https://tools.example", auth={"bearer_env": "TOKEN"})
    folder.load().check_startable()
    assert folder.load().server("repo").bearer_env == "TOKEN"
    folder.server(transport="http", url="https://tools.example", auth={"oauth": {"key": "s3cret"}})
    workload = Workload.model_validate_json(folder.load().model_dump_json())
    assert "'oauth'" in workload.notes[0]
    assert "s3cret" not in workload.model_dump_json()
    with pytest.raises(FanoutError, match=r"mcp\.json: server 'repo' uses auth 'oauth'"):
        workload.check_startable()


def test_variables_are_expanded_only_on_request(folder, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    folder.server(transport="stdio", command="t", args=["$1", "-k${KEY}"], env={"K": "${KEY}"})
    workload = folder.load()
    assert "s3cret" not in workload.model_dump_json()
    server = workload.server("repo").expanded({"KEY": "v"})
    assert (server.args, server.env) == (("$1", "-kv"), (("K", "v"),))
    with pytest.raises(FanoutError, match="KEY, which is not set"):
        workload.server("repo").expanded({})


def test_loading_imports_nothing_heavy(folder):
    script = (
        "import sys; from fanout_platform.workloads import load; load(sys.argv[1]);"
        "print({'django', 'psycopg', 'mcp', 'pydantic_ai'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder.path]).strip() == b"set()"
