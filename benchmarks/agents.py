"""What an agent's turn costs Fanout, against a model that answers at once."""

import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from installed import scratch_home

from fanout_platform import Client, admin
from tests.agents.scripted import ScriptedModel, call
from tests.support.processes import Processes

TURNS = 10


def turns_per_second(client, model, agents, **options):
    model.asked.clear()
    start = time.perf_counter()
    done = client.wait(client.map("agent.run", [{"prompt": "Go"}] * agents, **options).fanout_id)
    assert (done.status, len(model.asked)) == ("completed", agents * TURNS)
    return agents * TURNS / (time.perf_counter() - start)


def measure(model, processes):
    client = Client.local(admin.create_tenant("bench/agents").name)
    processes.worker(FANOUT_MODEL_PRICES='{"scripted": {"input": 1, "output": 1}}')
    turns_per_second(client, model, 1)
    alone = turns_per_second(client, model, 1)
    print(f"one agent: {1000 / alone:.0f} ms a turn, with its tool call")
    print(f"20 agents: {turns_per_second(client, model, 20):.0f} turns a second")
    capped = turns_per_second(client, model, 20, max_cost_usd=100)
    print(f"20 agents under one cost budget: {capped:.0f} turns a second")


if __name__ == "__main__":
    with scratch_home() as home:
        model = ScriptedModel()
        model.script = lambda asked: (
            "Done." if len(asked.results) == TURNS - 1 else call("agent_subagent_siblings")
        )
        processes = Processes(home, dict(os.environ) | model.environment)
        try:
            measure(model, processes)
        finally:
            processes.close()
