import pytest

SCHEMA = "output_schema: ../schemas/finding.json"
EXECUTOR = "capability: change_executor"


@pytest.mark.parametrize(
    ("tools", "causes"),
    [
        ("{}", ["'repo'", "unenumerated"]),
        ("{mcp: [{server: repo}]}", ["'repo'", "unenumerated"]),
        ("{mcp: [{server: repo, tools: [read, write]}]}", ["'write'", "'repo'", "is mutating"]),
        ("{mcp: [{server: repo, tools: [unlisted]}]}", ["'unlisted'", "is mutating"]),
        ("{mcp: [{server: repo, tools: ['*']}]}", ["tools.mcp[0].tools[0]", "wildcards"]),
        ("{mcp: [{server: repo, tools: [request_operator_input]}]}", ["granted request_operator"]),
        ("{mcp: [], builtin: [request_operator_input]}", ["granted request_operator_input"]),
        ("{mcp: [], builtin: [shell]}", ["'shell'", "is mutating"]),
        ("{mcp: [], capabilities: [write]}", ["capability 'write'", "is mutating"]),
    ],
)
def test_an_analyst_cannot_act_before_the_gate(folder, tools, causes):
    folder.specialist("docs", f"tools: {tools}")
    folder.refused("specialists/docs.tmpl", "specialist 'docs'", *causes)


@pytest.mark.parametrize(
    ("dispatch", "roster", "cause"),
    [
        ("auto", "", "roster is empty"),
        ("auto", "_synthesis", "roster is empty"),
        ("fanout", "fixer, _synthesis", "roster is empty"),
        ("fanout", "docs", "needs _synthesis"),
        ("auto", "docs, docs, _synthesis", "'docs' is listed twice"),
        ("auto", "docs, licences", "no shape fits"),
        ("auto", "docs, _fallback", "no shape fits"),
        ("graph", "router, docs", "needs _fallback"),
        ("graph", "docs, _fallback", "classifier, and the roster has none"),
        ("graph", "router, second, _fallback", "['router', 'second']"),
        ("bounded", "router, second", "one specialist"),
        ("coordinator", "docs", "dispatch: should be"),
    ],
)
def test_a_roster_must_fit_its_shape(graph, dispatch, roster, cause):
    graph.specialist("_synthesis")
    graph.specialist("second", "mode: SingleTurn")
    graph.manifest(f"dispatch: {dispatch}", roster)
    graph.refused("workload.yaml", cause)


@pytest.mark.parametrize(
    ("roster", "name", "front", "cause"),
    [
        ("docs, _synthesis", "_synthesis", EXECUTOR, "before the approval"),
        ("router, _fallback", "_fallback", EXECUTOR, "before the approval"),
        ("router, _fallback, fixer, x", "x", EXECUTOR, "only one change_executor"),
        ("router, _fallback, x", "x", f"{EXECUTOR}\nmode: SingleTurn", "needs tools"),
        ("router, _fallback, docs, Docs.", "Docs.", "", "cannot tell its name from 'docs'"),
        ("x", "x", EXECUTOR, "cannot be a change_executor"),
        ("x", "x", "tools: {mcp: [{server: repo}]}", "one model call"),
    ],
)
def test_a_specialist_must_fit_its_part(graph, roster, name, front, cause):
    graph.manifest(roster=roster)
    graph.specialist(name, front)
    graph.refused(f"specialists/{name}.tmpl", f"specialist '{name}'", cause)


def test_the_change_executor_is_no_analyst(folder):
    folder.manifest(roster="fixer, docs, _synthesis, licences")
    folder.specialist("fixer", EXECUTOR)
    workload = folder.load()
    assert workload.report()["analysts"] == ["docs", "licences"]
    assert workload.change_executor.name == "fixer"


def test_with_no_servers_an_analyst_needs_no_grant(folder):
    folder.write("workload.yaml", "name: plain\nspecialists: [docs, _synthesis]")
    folder.specialist("docs")
    workload = folder.load()
    assert (workload.servers, workload.analysts[0].mcp) == ((), ())
    assert "server 'repo' is unused" in workload.notes[0]


@pytest.mark.parametrize(
    ("answer", "route"),
    [
        ("docs", "docs"),
        (" LICENCES.\n", "licences"),
        ("docs, I think", "_fallback"),
        ("", "_fallback"),
        ("router", "_fallback"),
        ("fixer", "_fallback"),
    ],
)
def test_a_graph_routes_by_name(graph, answer, route):
    workload = graph.load()
    assert (workload.shape, workload.classifier.name) == ("graph", "router")
    assert workload.route(answer).name == route


def test_a_lone_specialist_is_one_call_with_no_tools(folder):
    folder.manifest(roster="docs")
    folder.specialist("docs", SCHEMA)
    workload = folder.load()
    [only] = workload.analysts
    assert (workload.shape, only.mode, only.mcp) == ("bounded", "SingleTurn", ())


def test_asking_for_bounded_needs_a_schema(folder):
    folder.manifest(roster="docs")
    assert "no output_schema" in folder.load().notes[0]
    folder.manifest("dispatch: bounded", roster="docs")
    folder.refused("specialists/docs.tmpl", "specialist 'docs'", "add output_schema")
