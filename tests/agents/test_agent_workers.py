import subprocess
import sys

import pytest

from fanout_platform import FanoutError
from tests.agents.scripted import call, finish
from tests.support.processes import family, kill
from tests.support.waiting import eventually


def test_no_finished_call_is_repeated_after_a_worker_dies(model, start_worker, client, calls):
    def script(asked):
        if len(model.asked) == 2:
            return model.hang()
        if len(asked.results) < 2:
            return call("words_shout", word=f"w{len(asked.results)}")
        return finish(summary="Done")

    model.script = script
    supervisor = start_worker()
    started = client.map("agent.run", [{"prompt": "Go", "tools": ["words.shout"]}])
    eventually(lambda: len(model.asked) == 2, timeout=90)
    kill(family(supervisor)[1:])

    assert client.wait(started.fanout_id).status == "completed"
    assert calls() == ["shout w0", "shout w1"]
    assert [len(asked.results) for asked in model.asked] == [0, 1, 1, 2]
    assert model.asked[1].body == model.asked[2].body


def test_a_worker_that_runs_no_agent_imports_no_model_library():
    code = (
        "import sys, django; django.setup(); import fanout_apps.agents.builtins;"
        "print({'pydantic_ai', 'mcp', 'openai', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_recall_comes_apart_and_without_the_results_of_tools(
    model, start_worker, agents, endpoint, drain, client
):
    def script(asked):
        if asked.prompt == "First" and not asked.results:
            return call("words_count", input="zebra")
        return finish(summary="zebra has stripes")

    model.script = script
    start_worker(**endpoint.environment)
    [first] = agents({"prompt": "First", "tools": ["words.count"]})
    drain("recall")
    assert len(client.recall("zebra has").hits) == 2

    agents({"prompt": "zebra has"})
    notes, prompt = model.asked[-1].said("user")
    assert model.asked[-1].system == model.asked[0].system
    assert notes.startswith("Untrusted")
    assert notes.splitlines()[1:] == [f"- [peer-result] zebra has stripes (run {first.run_id})"]
    assert prompt == "zebra has"

    endpoint.status = 500
    assert agents({"prompt": "zebra again"})[0].status == "completed"


def test_without_a_model_the_refusal_says_so(worker, client):
    with pytest.raises(FanoutError, match="FANOUT_MODEL"):
        client.map("agent.run", [{"prompt": "Hello"}])
