"""Input past each limit is refused within a second, and ten times the work costs ten times at most.

The web process and the worker may each allocate 1 GB. It needs Linux, for their peak memory.
"""

import json
import re
import resource
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from fanout_platform import Client, LimitExceeded, capability

MB = 2**20
CAP = 1024 * MB
THREAD_STACKS = 100 * 8 * MB  # a worker's threads reserve these, and hardly touch them
USUAL = {"tenants": 1, "width": 10, "bytes": 100}
STEPS = {
    "width": [100, 1000, 10_000, 100_000],
    "bytes": [40_000, 400_000, 4_000_000],
    "tenants": [10, 100, 1000],
}
NOISE = 1.5  # how far past ten times a measurement may stray
LEAST_MB = 4  # less growth than this is the allocator's
MCP = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%s","arguments":%s}}'


@capability("limits.echo")
async def echo(value):
    return value


@capability("limits.output")
async def output(megabytes: int):
    return "x" * (megabytes * MB)


@capability("limits.nest")
async def nest(widths: list[int], ctx):
    if not widths:
        return "leaf"
    task = {"capabilityName": "limits.nest", "input": widths[1:]}
    try:
        started = await ctx.adispatch([task] * widths[0])
    except LimitExceeded as refusal:
        return refusal.code
    return (await ctx.ajoin(started.fanout_id)).children[0].summary


def tasks(value, count=1, name="limits.echo", **options):
    task = f'{{"capabilityName":"{name}","input":{value}}}'
    return f'{{"tasks":[{",".join([task] * count)}],{json.dumps(options | {"name": "x"})[1:]}'


def many(item, megabytes):
    return ",".join([item] * int(megabytes * MB / (len(item) + 1)))


def fields(count):
    return ",".join(f'"{n:x}":0' for n in range(count))


def refusals():
    """A title, the code that must be in the answer, the body, and the path if it is another."""
    yield "101 tasks", "width_exceeded", tasks(0, 101)
    yield "100,000 tasks", "width_exceeded", tasks(0, 100_000)
    yield "1,500,000 tasks", "width_exceeded", tasks(0, 1_500_000)
    yield "63 MB of empty tasks", "width_exceeded", f'{{"tasks":[{many("{}", 63)}]}}'
    yield "a fourth level", "depth_exceeded", tasks([1] * 3, name="limits.nest", waitSeconds=30)
    yield "252 descendants", "descendants_exceeded", tasks([83], 3, "limits.nest", waitSeconds=30)
    yield "an input of 4 MB of text", "too_large", tasks(f'"{"x" * 4 * MB}"')
    yield "an input of 63 MB of text", "too_large", tasks(f'"{"x" * 63 * MB}"')
    yield "an input of 5 MB of lists", "too_large", tasks(f"[{many('[]', 5)}]")
    yield "an input of 63 MB of lists", "too_large", tasks(f"[{many('[]', 63)}]")
    yield "an input of 63 MB of numbers", "too_large", tasks(f"[{many('0.123456789', 63)}]")
    yield "an input of 63 MB of words", "too_large", tasks(f"[{many(json.dumps('word'), 63)}]")
    yield "an output of 17 MB", "too_large", tasks(17, name="limits.output", waitSeconds=30)
    yield "a request of 65 MB", "too_large", tasks(f'"{"x" * MB}"', 65)
    yield "nesting of 101", "too_deep", tasks("[" * 101 + "]" * 101)
    yield "nesting of 30,000,000", "too_deep", tasks("[" * 30 * MB + "]" * 30 * MB)
    yield "a name of 63 MB", "invalid_request", f'{{"tasks":[],"name":"{"x" * 63 * MB}"}}'
    yield "a name of 256 characters", "invalid_request", f'{{"tasks":[],"name":"{"x" * 256}"}}'
    yield "350,000 unknown fields", "invalid_request", f'{{"tasks":[],{fields(350_000)}}}'
    stages = '{"stages":[' + tasks(f"[{many('[]', 63)}]") + "]}"
    yield "63 MB of lists in a stage", "too_large", stages, "/v1/executions"
    for title, code, body in [
        ("101 tasks", "width_exceeded", tasks(0, 101, idempotencyKey="k")),
        ("63 MB of lists", "too_large", tasks(f"[{many('[]', 63)}]", idempotencyKey="k")),
    ]:
        yield f"{title} on MCP", code, MCP % ("agent_subagent_dispatch", body), "/mcp"


def memory(processes, field):
    texts = [Path(f"/proc/{each.pid}/status").read_text() for each in processes]
    return sum(int(re.search(rf"{field}:\s*(\d+)", text)[1]) for text in texts) / 1024


@contextmanager
def measured(processes, before):
    """The seconds, those of CPU, and the most by which the processes' memory rose."""

    def cpu():
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    for each in processes:
        Path(f"/proc/{each.pid}/clear_refs").write_text("5")  # forgets the peak so far
    cost, start = SimpleNamespace(cpu=-cpu()), time.perf_counter()
    yield cost
    cost.cpu += cpu()
    cost.seconds, cost.mb = time.perf_counter() - start, max(memory(processes, "VmHWM") - before, 0)


def shown(cost):
    return f"{cost.seconds:6.2f} s ({cost.cpu:5.2f} of CPU) {cost.mb:+5.0f} MB"


def check_refusals(key, url, processes):
    import httpx2

    headers = {
        "Authorization": f"Bearer {key}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
    }
    with httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
        http.post("/mcp", content=MCP % ("agent_capability_list", "{}"))  # loads the SDK
        for title, code, body, *path in refusals():
            content = body.encode()
            with measured(processes, memory(processes, "VmRSS")) as cost:
                answer = http.post(*path or ["/v1/fanouts"], content=content).text
            verdict = "ok" if cost.seconds < 1 else "SLOW"
            verdict = verdict if code in answer else f"WRONG: {answer[:120]}"
            print(f"{title:32}{code:22}{shown(cost)}  {verdict}")
            yield verdict == "ok"


def work(url, keys, width, size):
    """Each tenant dispatches. Then each waits, and reads every result."""
    client, started = Client(url, keys[0]), []
    for key in keys:
        client.transport._headers["Authorization"] = f"Bearer {key}"  # one connection for all
        started.append(client.map("limits.echo", ["x" * size] * width).fanout_id)
    for key, fanout_id in zip(keys, started, strict=True):
        client.transport._headers["Authorization"] = f"Bearer {key}"
        client.wait(fanout_id)
        assert sum(len(run.output) for run in client.results(fanout_id)) == width * size


def check_growth(name, amounts, url, processes):
    """Memory counts from the start, since a step reuses what the one before it has freed."""
    from installed import key_of

    work(url, [key_of(f"warm/{name}")], 10, 100)
    at_rest, earlier = memory(processes, "VmRSS"), None
    for amount in amounts:
        tenants, width, size = (USUAL | {name: amount}).values()
        keys = [key_of(f"{name}{amount}/t{n}", width=100_000) for n in range(tenants)]
        with measured(processes, at_rest) as cost:
            work(url, keys, width, size)
        line = f"{f'{name} {amount:,}':32}{shown(cost)}"
        if earlier:
            slower, larger = cost.seconds / earlier.seconds, cost.mb / max(earlier.mb, LEAST_MB)
            yield (linear := max(slower, larger) <= 10 * NOISE)
            line += f"  time x{slower:.1f}, memory x{larger:.1f}  {'ok' if linear else 'STEEP'}"
        print(line)
        earlier = cost


@contextmanager
def fresh_processes():
    from installed import family, web, worker

    with web() as server, worker(__file__) as supervisor:
        processes = [server, *family(supervisor)]
        for each in processes:
            cap = CAP if each is server else CAP + THREAD_STACKS
            each.rlimit(resource.RLIMIT_DATA, (cap, cap))
        yield server.url, processes


def main():
    from installed import key_of, scratch_home

    with scratch_home():
        with fresh_processes() as running:
            passed = list(check_refusals(key_of("usual/limits"), *running))
        for name, amounts in STEPS.items():
            with fresh_processes() as running:
                passed += check_growth(name, amounts, *running)
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
