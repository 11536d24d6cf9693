import json
from pathlib import Path

import pytest

from tests.agents.scripted import ScriptedModel
from tests.recall.conftest import drain, endpoint  # noqa: F401 (fixtures)

TOOLS = Path(__file__).with_name("tools.py")
LEDGER = Path(__file__).with_name("ledger_server.py")
# Only answers cost anything: a tenth of a cent a token.
PRICES = json.dumps({"scripted": {"input": 0, "output": 1000}})


@pytest.fixture
def model():
    server = ScriptedModel()
    yield server
    server.stop()


@pytest.fixture
def folder(tmp_path):
    return tmp_path


@pytest.fixture
def calls(folder):
    """The lines that tools have left so far."""
    (path := folder / "calls").write_text("")
    return lambda: path.read_text().splitlines()


@pytest.fixture
def start_worker(processes, model, calls, tmp_path):
    def start(**options):
        given = {"TEST_CALLS": tmp_path / "calls", "FANOUT_MODEL_PRICES": PRICES}
        return processes.worker(TOOLS, **model.environment | given | options)

    return start


@pytest.fixture
def agents(client):
    """Runs agent.run on each input, and gives the records."""

    def run(*inputs, **options):
        started = client.map("agent.run", list(inputs), **options)
        client.wait(started.fanout_id)
        return list(client.results(started.fanout_id))

    return run


@pytest.fixture
def logged(tenant):
    from fanout_apps.fanouts.models import Event

    events = Event.all_tenants.filter(tenant=tenant).order_by("id")
    return lambda kind: [each.data for each in events.filter(kind=kind)]


@pytest.fixture
def workloads(tmp_path):
    return workload_writer(tmp_path)


def workload_writer(base):
    """Writes a workload whose server is the ledger. A prompt starts with its owner's name."""

    def write(name, specialists, *, server=None, schemas=None, **manifest):
        folder = base / "workloads" / name
        (folder / "specialists").mkdir(parents=True)
        catalog = {"mcp": [{"server": "ledger"}], "tools": [{"name": "peek", "mutating": False}]}
        manifest |= {"name": name, "specialists": list(specialists), "tool_catalog": catalog}
        arguments = [str(LEDGER), str(base / "calls")]
        server = server or {"transport": "stdio", "command": "python", "args": arguments}
        files = {
            "workload.yaml": manifest,
            "mcp.json": {"version": 1, "servers": {"ledger": server}},
        }
        for file, content in (files | (schemas or {})).items():
            (folder / file).write_text(json.dumps(content))
        for member, front in specialists.items():
            front = {"tools": {"mcp": []}} | front
            prompt = front.pop("prompt", f"{member} is your name.")
            (folder / f"specialists/{member}.tmpl").write_text(
                f"---\n{json.dumps(front)}\n---\n{prompt}"
            )
        return folder.parent

    return write


@pytest.fixture
def settled(client):
    """An execution, once it has ended or waits for a person."""

    def wait(execution):
        execution = client.executions.get(execution.execution_id, wait_seconds=150)
        assert execution.at_rest
        return execution

    return wait


@pytest.fixture
def execute(client, settled):
    return lambda **body: settled(client.executions.start(**body))
