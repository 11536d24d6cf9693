"""How much of a provider's tokens a minute a job uses, and how many requests get a 429.

Three workers run a capability with `token_rate`, or agents of up to four turns under
FANOUT_MODEL_TOKEN_RATE. The scripted provider charges a request's whole size as it arrives, and
takes 0.2 s and 1 s more for each 4,000 tokens. With a shorter --period, its times shrink alike.
"""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path
from random import Random

import httpx2

from fanout_platform import Client, Context, Retry, admin, capability

sys.path.append(str(Path(__file__).parents[1]))

LIMIT, WORKERS = 200_000, 3
TOKENS_A_TASK = {"capability": 780, "agents": 3300}  # about, which sets the size of a job
HTTP = httpx2.AsyncClient(timeout=60, trust_env=False)


@capability("ask", token_rate=os.environ.get("FANOUT_MODEL_TOKEN_RATE"))
async def ask(prompt: str, ctx: Context) -> None:
    messages = [{"role": "user", "content": prompt}]
    body = {"model": "scripted", "messages": messages, "max_completion_tokens": 8192}
    reply = await HTTP.post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json=body)
    if reply.status_code == 429:
        raise Retry(after=float(reply.headers["Retry-After"]), hold=True)
    used = reply.json()["usage"]
    await ctx.ausage(input_tokens=used["prompt_tokens"], output_tokens=used["completion_tokens"])


@capability("look_up", read_only=True)
async def look_up() -> str:
    """Look it up."""
    return "Found. " * 100


def measure(options, processes, model):
    meter = {"window": Window, "bucket": Bucket}[options.provider](LIMIT, options.period)
    sent = []  # each request's time, and its tokens unless it was refused

    def usage(asked):
        written = answer_tokens(Random(f"{options.seed} {asked.prompt} {len(asked.results)}"))
        return len(json.dumps(asked.body)) // 4, written

    def script(asked):
        tokens = sum(usage(asked))
        with model.lock:
            if admitted := meter.admits(tokens, now := time.monotonic()):
                meter.take(tokens, now)
            sent.append((now, tokens * admitted))
        if not admitted:
            return Refusal(429, {"Retry-After": "1"}, "rate_limit_exceeded")
        time.sleep((0.2 + usage(asked)[1] / 4000) * options.period / 60)
        goes_on = asked.tools and len(asked.results) < int(asked.prompt) % 4
        return call("look_up") if goes_on else "Done."

    model.script, model.usage = script, usage
    client = Client.local(admin.create_tenant("bench/tokens").name)
    admin.limits("bench", width=100_000)
    for _ in range(WORKERS):
        processes.worker(__file__, FANOUT_MODEL_TOKEN_RATE=f"{LIMIT}/{options.period}s")
    prompts = list(map(str, range(options.periods * LIMIT // TOKENS_A_TASK[options.kind])))
    if options.kind == "agents":
        started = client.map("agent.run", [{"prompt": p, "tools": ["look_up"]} for p in prompts])
    else:
        started = client.map("ask", prompts)
    assert client.wait(started.fanout_id).status == "completed"

    seconds, tokens = time.monotonic() - sent[0][0], sum(tokens for _, tokens in sent)
    refused = sum(not tokens for _, tokens in sent)
    print(
        f"{options.kind}, {options.provider}: {tokens:,} tokens in {seconds:.0f} s, "
        f"{tokens / seconds * options.period / LIMIT:.1%} of the allowance; "
        f"{refused} of {len(sent)} requests refused ({refused / len(sent):.2%})"
    )


if __name__ == "__main__":
    from installed import scratch_home

    from tests.agents.scripted import Refusal, ScriptedModel, call
    from tests.support.metering import Bucket, Window, answer_tokens
    from tests.support.processes import Processes

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=TOKENS_A_TASK)
    parser.add_argument("--provider", choices=["window", "bucket"], default="window")
    parser.add_argument("--period", type=int, default=60, help="in seconds")
    parser.add_argument("--periods", type=int, default=5, help="about how many the job takes")
    parser.add_argument("--seed", default="0")
    options = parser.parse_args()
    with scratch_home() as home:
        model = ScriptedModel()
        processes = Processes(home, dict(os.environ) | model.environment)
        try:
            measure(options, processes, model)
        finally:
            with contextlib.redirect_stdout(None):  # it would print the workers' logs
                processes.close()
