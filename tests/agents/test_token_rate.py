import time

from tests.agents.scripted import Trouble, call
from tests.support.metering import Bucket


def test_agents_with_many_turns_keep_to_the_token_rate(model, start_worker, agents):
    """Unpaced, their 24 calls would take three times what the provider's bucket holds."""
    bucket, refused = Bucket(8000, 1), []

    def script(asked):
        with model.lock:
            if not bucket.admits(1000, now := time.monotonic()):
                refused.append(asked)
                return Trouble("rate_limit", wait=1)
            bucket.take(1000, now)
        return "Done." if len(asked.results) == 2 else call("words_shout", word="on")

    model.script, model.usage = script, lambda asked: (900, 100)
    start_worker(FANOUT_MODEL_TOKEN_RATE="8000/s", FANOUT_MODEL_SMALL="openai:small")

    runs = agents(*[{"prompt": "Go", "tools": ["words.shout"]}] * 8)

    assert [(run.status, run.attempts) for run in runs] == [("completed", 1)] * 8
    assert (len(model.asked), refused) == (24, [])
