"""What an agent's turn costs Fanout, against a model that answers at once."""

import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from fanout_platform.local.postgres import EmbeddedPostgres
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
    from django.core.management import call_command

    from fanout_platform import Client
    from fanout_platform.bootstrap import set_up_django

    set_up_django()
    call_command("migrate", verbosity=0)
    from fanout_apps.tenants.accounts import create_tenant

    client = Client.local(create_tenant("bench/agents").name)
    processes.worker(FANOUT_MODEL_PRICES='{"scripted": {"input": 1, "output": 1}}')
    turns_per_second(client, model, 1)
    alone = turns_per_second(client, model, 1)
    print(f"one agent: {1000 / alone:.0f} ms a turn, with its tool call")
    print(f"20 agents: {turns_per_second(client, model, 20):.0f} turns a second")
    capped = turns_per_second(client, model, 20, max_cost_usd=100)
    print(f"20 agents under one cost budget: {capped:.0f} turns a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ["FANOUT_HOME"] = home
        server, model = EmbeddedPostgres(Path(home)), ScriptedModel()
        model.script = lambda asked: (
            "Done." if len(asked.results) == TURNS - 1 else call("agent_subagent_siblings")
        )
        processes = Processes(Path(home), dict(os.environ) | model.environment)
        server.start()
        try:
            measure(model, processes)
        finally:
            processes.close()
            server.stop(immediate=True)
