import json
import os

import pytest

from fanout_platform.local.conda import install
from tests.agents.small_model import model_file
from tests.cli.conftest import Command
from tests.support.processes import Processes, free_port
from tests.support.waiting import eventually
from tests.support.workbooks import rows_of, workbook

CITIES = {"France": "Paris", "Japan": "Tokyo"}
CITY = {
    "type": "object",
    "properties": {"capital": {"enum": ["Lima", "Paris", "Cairo", "Tokyo"]}},
    "required": ["capital"],
    "additionalProperties": False,
}
OPEN = {"type": "object", "properties": {"data": {"type": "object"}}, "required": ["data"]}
REPORT = {
    "type": "object",
    "properties": {"summary": {"type": "string", "minLength": 1, "maxLength": 40}},
    "required": ["summary"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """A worker's settings for the model."""
    processes = Processes(tmp_path_factory.mktemp("llama"), dict(os.environ))
    program, port = install("llama.cpp", "llama.cpp * cpu*") / "bin/llama-server", free_port()
    options = ["--port", port, "--threads", 1, "--ctx-size", 2048, "--parallel", 2, "--temp", 0]
    server = processes.start(program, "--model", model_file(), "--host", "127.0.0.1", *options)

    def ready():
        assert server.poll() is None, server.log.read_text()
        return "model loaded" in server.log.read_text()

    try:
        eventually(ready, timeout=120)
        yield {
            "FANOUT_MODEL": "openai-chat:smollm2",
            "FANOUT_MODEL_MAX_TOKENS": 200,
            "FANOUT_MODEL_PRICES": json.dumps({"smollm2": {"input": 1, "output": 2}}),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1",
        }
    finally:
        processes.close()


@pytest.mark.timeout(600)  # the first run downloads llama.cpp and the model
def test_a_roster_runs_through_a_real_model(llama, workloads, processes, execute, client, logged):
    def asking(prompt, schema):
        return {"mode": "SingleTurn", "prompt": prompt, "output_schema": f"../{schema}"}

    roster = {land: asking(f"The country is {land}.", "city.json") for land in CITIES}
    roster["_synthesis"] = asking("List the cities.", "report.json")
    schemas = {"city.json": CITY, "report.json": REPORT}
    workloads("copy", {"copier": asking("Copy JSON.", "open.json")}, schemas={"open.json": OPEN})
    processes.worker(
        FANOUT_WORKLOADS=workloads("capitals", roster, schemas=schemas, budget={"max_cost_usd": 1}),
        **llama,
    )

    done = execute(workload="capitals", input="What is the capital of the country?")

    assert done.status == "completed", done.error_reason
    analysts = client.results(done.stages[0].fanout_id)
    assert {run.label: run.output["capital"] for run in analysts} == CITIES
    assert done.output["summary"]
    used = [(e["inputTokens"], e["outputTokens"]) for e in logged("agent.model.called")]
    assert len(used) == 3
    assert done.cost_usd == pytest.approx(sum(sent + 2 * got for sent, got in used) / 10**6)
    assert done.cost_usd > 0

    copied = execute(workload="copy", input='Repeat this JSON exactly: {"data": {"city": "Paris"}}')

    assert copied.output == {"data": {"city": "Paris"}}, copied.error_reason


@pytest.mark.timeout(600)
def test_a_prompt_turns_a_spreadsheet_into_one_with_new_columns(llama, processes, tenant, tmp_path):
    processes.worker(**llama)
    rows = [[land, "=1+1 {country name}"] for land in CITIES]
    (tmp_path / "in.xlsx").write_bytes(workbook(Lands=[["Country name", "note"], *rows]))
    fanout = Command(tmp_path, "--tenant", tenant.name)
    prompt = "--prompt", "What is the capital of {country name}?", "--schema", json.dumps(CITY)

    first = fanout.json("map", *prompt, "in.xlsx", "--out", "out.xlsx")
    again = fanout.json("map", *prompt, "in.xlsx")

    found = [[r["Country name"], r["note"], r["capital"]] for r in rows_of(tmp_path / "out.xlsx")]
    assert found == [[*row, CITIES[row[0]]] for row in rows]
    assert first["costUsd"] > 0
    assert (again["cachedChildren"], again["savedUsd"]) == (2, pytest.approx(first["costUsd"]))
