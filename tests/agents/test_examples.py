import json
from pathlib import Path

from tests.agents.scripted import call, finish

EXAMPLES = Path(__file__).parents[2] / "examples/workloads"


def test_the_examples_audit_and_fix_a_folder(
    model, start_worker, execute, client, settled, tmp_path
):
    (repo := tmp_path / "repo").mkdir()
    (repo / "README.md").write_text("Run mian.py\n")
    (repo / "main.py").write_text("print(1)  # TODO: say hello\n")
    (repo / ".env").write_text("TODO=private")
    (tmp_path / "beside").write_text("TODO private")
    (repo / "link").symlink_to(tmp_path / "beside")
    looks = {
        "Audit": call("list_files"),
        "Find": call("search", text="todo"),
        "Check": [c for p in ("../beside", ".env", "README.md") for c in call("read_file", path=p)],
    }
    typo = json.dumps({"path": "README.md", "old": "mian", "new": "main"})
    notice = {"tool": "create_file", "arguments": {"path": "NOTICE", "text": "Ours"}}

    def script(asked):
        if asked.who == "Merge":
            changes = [{"tool": "replace_text", "arguments": typo}]
            report = {"summary": "A typo", "ready": False, "problems": []}
            return json.dumps(report | {"proposed_change": changes})
        if asked.prompt == "Add a notice":
            return finish(summary="Added", proposed_change=[notice]) if asked.tools else "Fixer."
        return finish(summary=asked.results[-1], problems=[]) if asked.results else looks[asked.who]

    model.script = script
    start_worker(FANOUT_WORKLOADS=EXAMPLES, REPO=repo)

    audit = execute(workload="repo-audit", input="Release 1.0")

    assert audit.status == "waiting", audit.error_reason
    for found in ("README.md\\nmain.py", "main.py:1: print(1)  # TODO", "1: Run mian.py"):
        assert found in model.asked[-1].prompt
    assert not any("private" in asked.text for asked in model.asked)
    fix = execute(workload="repo-helpdesk", input="Add a notice")
    assert (repo / "README.md").read_text() == "Run mian.py\n"
    assert not (repo / "NOTICE").exists()

    for execution in (audit, fix):
        client.approve(execution.approval_id)
        assert settled(execution).status == "completed"
    assert (repo / "README.md").read_text() == "Run main.py\n"
    assert (repo / "NOTICE").read_text() == "Ours"
