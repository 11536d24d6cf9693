import json

from fanout_apps.tenants.accounts import create_key
from tests.support.processes import FANOUT
from tests.support.waiting import eventually
from tests.tools.test_mcp_json import FRAGILE


def test_a_worker_with_no_database_has_tools(processes, server, tenant, client, tmp_path):
    (tools := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"fragile": FRAGILE}}))
    worker = processes.start(
        *(FANOUT, "worker", "--url", server.url, "--processes=1", "--tools", tools),
        FANOUT_API_KEY=create_key(tenant.name, "worker")[1],
        FANOUT_HOME=tmp_path / "no database",
    )
    eventually(lambda: worker.poll() or "is ready" in worker.log.read_text(), timeout=60)

    done = client.map(
        "fragile.write", [{"do": each} for each in ("a", "die", "b")], wait_seconds=60
    )
    assert [child.status for child in done.children] == ["completed", "failed", "completed"]
    assert len((tmp_path / "calls").read_text().splitlines()) == 3
