from pathlib import Path

import pytest

from tests.agents.conftest import PRICES, model  # noqa: F401 (a fixture)
from tests.agents.scripted import call
from tests.own_agents.test_on_workers import ended, turns


@pytest.mark.parametrize("store", ["http"], indirect=True)
def test_an_agent_joins_and_keeps_to_its_budget(processes, model, client, tmp_path):  # noqa: F811
    given = {"TEST_CALLS": tmp_path / "calls", "FANOUT_MODEL_PRICES": PRICES}
    processes.worker(Path(__file__).with_name("coordinators.py"), **model.environment | given)
    model.script = turns(call("split", words=["a"]), call("split", words=["b"]))
    started = client.map("own.async", ["Go"], max_cost_usd=0.025)
    assert (ended(client, started).status, len(model.asked)) == ("failed", 2)
    client.retry(started.fanout_id, max_cost_usd=1)

    result = ended(client, started)
    assert (result.output, result.cost_usd, len(model.asked)) == ('["A"] ["B"]', 0.03, 3)
