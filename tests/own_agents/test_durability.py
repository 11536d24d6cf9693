"""Users' own agents in Harness, on models that are functions."""

import asyncio
import json
import random
import time
from dataclasses import dataclass, replace
from itertools import count

import httpx2
import pytest
from pydantic_ai import (
    Agent,
    BinaryContent,
    DeferredToolResults,
    FunctionToolset,
    PromptedOutput,
    RunContext,
    StructuredDict,
    UserError,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls, ModelFallback
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

from fanout_platform import Context, Fail, FanoutError, Retry
from fanout_platform.contracts.signals import SignalRequest
from fanout_platform.pydantic_ai import FanoutDurability
from fanout_platform.pydantic_ai.fingerprints import fingerprint, opened
from fanout_platform.testing import Harness

CENT = 0.01  # what a call costs


class Model(FunctionModel):
    """Makes each turn's calls, given as (tool, argument), and then repeats all that it was told."""

    def __init__(self, *turns, name="priced"):
        self.turns, self.asked = turns, []

        async def respond(messages, info):
            return self.reply(messages, info)

        async def stream(messages, info):
            for index, part in enumerate(self.reply(messages, info).parts):
                if isinstance(part, TextPart):
                    yield part.content
                else:
                    yield {index: DeltaToolCall(part.tool_name, json.dumps(part.args))}

        super().__init__(respond, stream_function=stream, model_name=name)

    def reply(self, messages, info):
        prompt = messages[0].parts[-1].content
        self.asked.append((prompt, info.instructions))
        turn = sum(isinstance(each, ModelResponse) for each in messages)
        told = [str(p.content) for m in messages for p in m.parts if isinstance(p, ToolReturnPart)]
        parts = [TextPart(" ".join([prompt, *told]))]
        if turn < len(self.turns):
            parts = [ToolCallPart(tool, {"word": word}) for tool, word in self.turns[turn]]
        return ModelResponse(parts, usage=RequestUsage(input_tokens=100, output_tokens=10))


def agent_on(model, *tools, capabilities=(), **options):
    durable = [*capabilities, FanoutDurability()]
    return Agent(model, name="own", tools=tools, capabilities=durable, **options)


def harness_for(job, **options):
    return Harness(stubs={"job": job, "shout": lambda word: word.upper()}, **options)


def asking(agent, prompt="go"):
    async def job(ctx: Context):
        return (await agent.run(prompt, deps=ctx)).output

    return job


def tasks(word):
    return [{"capabilityName": "shout", "input": word}]


async def split(run: RunContext, word: str):
    started = await run.deps.adispatch(tasks(word))
    return (await run.deps.ajoin(started.fanout_id)).children[0].summary


def split_on_a_thread(run: RunContext, word: str):
    time.sleep(random.random() / 50)
    return run.deps.join(run.deps.dispatch(tasks(word)).fanout_id).children[0].summary


def map_on_a_thread(run: RunContext, word: str):
    return run.deps.map("shout", [word]).outputs[0]


async def ask(run: RunContext, word: str):
    return await run.deps.areceive(word)


def ask_on_a_thread(run: RunContext, word: str):
    return run.deps.receive(word)


async def nap(run: RunContext, word: str):
    await run.deps.asleep(60)
    return word


def echo(word: str):
    return word


@pytest.fixture(autouse=True)
def prices(monkeypatch):
    given = {"priced": {"input": 0, "output": 1000}, "dear": {"input": 0, "output": 5000}}
    monkeypatch.setenv("FANOUT_MODEL_PRICES", json.dumps(given))


def test_outside_a_run_it_is_a_plain_agent():
    model = Model([("echo", "a")])
    agent = agent_on(model, echo)
    assert [asyncio.run(agent.run("go")).output for _ in range(2)] == ["go a"] * 2
    assert len(model.asked) == 4


@pytest.mark.parametrize("style", ["run", "run_sync", "run_stream", "iter", "events"])
@pytest.mark.parametrize("tool", [split, split_on_a_thread])
def test_a_coordinator_makes_three_calls_through_parking_and_lost_attempts(style, tool):
    model = Model([(tool.__name__, "a")], [(tool.__name__, "b")])
    agent = agent_on(model, tool)

    def run_sync(ctx: Context):
        return agent.run_sync("go", deps=ctx).output

    async def run_stream(ctx: Context):
        async with agent.run_stream("go", deps=ctx) as stream:
            return await stream.get_output()

    async def iter(ctx: Context):
        async with agent.iter("go", deps=ctx) as nodes:
            async for _ in nodes:
                pass
        return nodes.result.output

    async def events(ctx: Context):
        async with agent.run_stream_events("go", deps=ctx) as stream:
            return [each async for each in stream][-1].result.output

    job = locals().get(style) or asking(agent)
    result = harness_for(job, lose_attempts=1).run("job")

    assert (result.output, result.attempts, len(model.asked)) == ("go A B", 4, 3)
    if style not in ("run_stream", "events"):  # a function that streams has its usage estimated
        assert result.cost_usd == 0.03


@pytest.mark.parametrize("tool", [split, split_on_a_thread, map_on_a_thread])
def test_parallel_tools_all_dispatch_and_finish_their_work_before_the_run_parks(tool):
    done = []

    async def slow(word: str):
        await asyncio.sleep(0.1)
        done.append(word)
        return word

    model = Model([*((tool.__name__, word) for word in "abcdef"), ("slow", "z")])
    harness = harness_for(asking(agent_on(model, tool, slow)))
    result = harness.run("job")

    assert (result.output, result.attempts) == ("go A B C D E F z", 2)
    assert (done, len(model.asked), len(harness.runs("shout"))) == (["z"], 2, 6)


@pytest.mark.parametrize("tool", [ask, ask_on_a_thread])
def test_tools_receive_and_sleep_side_by_side(tool):
    words = [f"w{n}" for n in range(45)]  # more than the threads that pydantic-ai would give them
    model = Model([*((tool.__name__, word) for word in words), ("nap", "x"), ("nap", "y")])
    harness = harness_for(asking(agent_on(model, tool, nap)))
    run_id = harness.start("job").run_id
    for word in words:
        harness._store.signal(SignalRequest(run_id=run_id, name=word, value=word))  # in one go
    harness.advance(60)

    assert harness.result(run_id).output == " ".join(["go", *words, "x", "y"])
    assert len(model.asked) == 2


def test_a_function_that_takes_no_ctx_is_durable_too():
    model = Model([("echo", "a")])
    agent = agent_on(model, echo)
    result = harness_for(lambda: agent.run_sync("go").output, lose_attempts=2).run("job")
    assert (result.output, result.attempts, len(model.asked)) == ("go a", 3, 2)


@dataclass
class Order:
    number: int
    ctx: Context


class PlainOrder:
    def __init__(self, number, ctx):
        self.number, self.ctx = number, ctx


class SlottedOrder:
    __slots__ = ("ctx", "number")
    __init__ = PlainOrder.__init__


class Row:
    def __init__(self, id):
        self.id = id

    def __str__(self):
        return str(self.id)


@pytest.mark.parametrize(
    "deps", [None, Order, PlainOrder, SlottedOrder, lambda n, ctx: Order(Row(n), ctx)]
)
def test_concurrent_runs_keep_their_own_answers_when_they_start_in_another_order(deps, caplog):
    def number(run: RunContext, word: str):
        return str(run.deps.number) if deps else run.prompt

    model = Model([("number", "")])
    agent = agent_on(model, number)

    async def job(ctx: Context):
        async def one(n):
            await asyncio.sleep(0.01 * (n if ctx.attempt == 1 else 3 - n))
            given = ("go", deps(n, ctx)) if deps else (str(n), None)
            return (await agent.run(given[0], deps=given[1])).output[-1]

        return await asyncio.gather(*map(one, range(3)))

    assert harness_for(job, lose_attempts=1).call("job") == ["0", "1", "2"]
    assert (len(model.asked), caplog.text) == (6, "")


class Telling(Model):
    """Answers with all that it was given besides the prompt."""

    def __init__(self, name="priced"):
        super().__init__(name=name)

    def reply(self, messages, info):
        self.asked.append(None)
        given = f"{self.model_name} {info.instructions} {info.model_settings}"
        return ModelResponse([TextPart(json.dumps({"given": given}))])


def in_changing_order(ask, **options):
    """The runs do not overlap, so nothing but their arguments tells them apart."""

    async def job(ctx: Context):
        ended = {word: asyncio.Event() for word in ("red", "blue")}
        first = "red" if ctx.attempt == 1 else "blue"

        async def one(word):
            if word != first:
                await ended[first].wait()
            try:
                return str((await ask(word)).output)
            finally:
                ended[word].set()

        return list(map(str, await asyncio.gather(*map(one, ended), **options)))

    return harness_for(job, lose_attempts=1).run("job")


def shaped(word):
    return PromptedOutput(StructuredDict({"type": "object", "description": word}))


@pytest.mark.parametrize(
    "arguments",
    [
        lambda word: {"instructions": word},
        lambda word: {"output_type": shaped(word)},
        lambda word: {"model": Telling(word)},
        lambda word: {"model_settings": {"stop_sequences": [word], "timeout": time.time()}},
        lambda word: {"spec": {"instructions": word}},
    ],
)
def test_runs_that_differ_only_in_an_argument_keep_their_own_answers(arguments, caplog):
    agent = agent_on(Telling())
    red, blue = in_changing_order(lambda word: agent.run("go", **arguments(word))).output
    assert ("red" in red, "blue" in blue) == (True, True)
    assert "another prompt" not in caplog.text


def test_runs_that_differ_only_in_an_override_keep_their_own_answers():
    agent = agent_on(model := Telling())

    async def ask(word):
        with agent.override(instructions=word):
            return await agent.run("go")

    red, blue = in_changing_order(ask).output
    assert ("red" in red, "blue" in blue, len(model.asked)) == (True, True, 2)


@pytest.mark.parametrize("differ_in", ["closure", "agent"])
def test_runs_that_a_replay_could_not_tell_apart_are_refused_unless_named(differ_in):
    agent = agent_on(Telling())

    def ask(word, **options):
        if differ_in == "agent":
            return agent_on(Telling(), instructions=word).run("go", **options)
        return agent.run("go", instructions=lambda: word, **options)

    assert "run_id=" in in_changing_order(ask, return_exceptions=True).error_reason
    red, blue = in_changing_order(lambda word: ask(word, run_id=word)).output
    assert ("red" in red, "blue" in blue) == (True, True)


class Account:
    def __init__(self, owner):
        self._owner, self.connection, self.calls = owner, object(), 0


@pytest.mark.parametrize(
    "deps_for",
    [Account, lambda word: {"account": Account(word)}, lambda word: {"owner": lambda: word}],
)
def test_runs_at_once_that_differ_only_inside_an_object_are_refused(deps_for):
    agent = agent_on(Model())

    async def at_once(words):
        await asyncio.gather(*(agent.run("go", deps=deps_for(word)) for word in words))

    def in_turn(words):
        return [agent.run_sync("go", deps=deps_for(word)).output for word in words]

    assert "ambiguous_agent_run" in harness_for(at_once).run("job", ["a", "b"]).error_reason
    assert harness_for(at_once).run("job", ["a", "a"]).status == "completed"
    assert harness_for(in_turn).call("job", ["a", "b"]) == ["go", "go"]


def test_runs_at_once_may_share_an_object_that_changes():
    agent, shared = agent_on(Model()), Account("a")

    async def ask():
        shared.calls += 1
        return (await agent.run("go", deps={"account": shared})).output

    async def job():
        return await asyncio.gather(ask(), ask())

    assert harness_for(job).call("job") == ["go", "go"]


@pytest.mark.parametrize("is_steady", [True, False])
def test_an_agent_that_starts_afresh_says_so(is_steady, caplog):
    agent = agent_on(model := Model())

    def job(ctx: Context):
        for n in range(ctx.attempt):  # a later attempt gets further
            agent.run_sync("go", deps=Order(n if is_steady else time.time(), ctx))

    harness_for(job, lose_attempts=1).call("job")
    assert len(model.asked) == (2 if is_steady else 3)
    assert caplog.text.count("The agent 'own' has another prompt") == (0 if is_steady else 1)


def test_equal_runs_are_asked_apart_also_inside_a_step_that_a_replay_skips():
    numbers = count()
    agent = agent_on(Model([("draw", "")]))
    agent.tool_plain(name="draw")(lambda word: next(numbers))

    def job(ctx: Context):
        first = ctx.step("first", lambda: agent.run_sync("go").output)
        return [first, agent.run_sync("go").output, agent.run_sync("go").output]

    assert harness_for(job, lose_attempts=1).call("job") == ["go 0", "go 1", "go 2"]


def test_a_conversation_is_replayed_although_its_messages_have_new_times():
    model = Model()
    agent = agent_on(model)

    def job():
        first = agent.run_sync("one")
        return agent.run_sync("two", message_history=first.all_messages()).output

    harness_for(job, lose_attempts=1).call("job")
    assert len(model.asked) == 2


def test_one_agent_goes_on_while_another_waits():
    waiting, working = Model([("ask", "answer")]), Model(*[[("echo", "a")]] * 5)
    first, second = agent_on(waiting, ask), agent_on(working, echo)

    async def job(ctx: Context):
        await asyncio.gather(first.run("wait", deps=ctx), second.run("work"))

    result = harness_for(job).start("job")
    assert (result.status, len(working.asked)) == ("waiting", 6)


def test_an_agent_in_a_tool_may_park_too():
    inner_model, outer_model = Model([("split", "a")]), Model([("consult", "x"), ("consult", "x")])
    inner = agent_on(inner_model, split)

    async def consult(run: RunContext, word: str):
        return (await inner.run(word, deps=run.deps)).output

    result = harness_for(asking(agent_on(outer_model, consult))).run("job")
    assert (result.output, result.cost_usd) == ("go x A x A", 6 * CENT)
    assert (len(inner_model.asked), len(outer_model.asked)) == (4, 2)


def test_new_instructions_apply_from_the_next_call():
    model = Model([("split", "a")])
    agent = agent_on(model, split, instructions=lambda run: f"version {run.deps.attempt}")
    assert harness_for(asking(agent)).call("job") == "go A"
    assert model.asked == [("go", "version 1"), ("go", "version 2")]


@pytest.mark.parametrize(("run_id", "calls"), [(None, 3), ("triage", 2)])
def test_a_new_prompt_is_asked_afresh_unless_the_run_has_an_id(run_id, calls):
    model = Model([("nap", "a")])
    agent = agent_on(model, nap)

    async def job(ctx: Context):
        prompt = "old" if ctx.attempt == 1 else "new"
        return (await agent.run(prompt, deps=ctx, run_id=run_id)).output

    assert harness_for(job).call("job") == "new a"
    assert len(model.asked) == calls


def test_a_prompt_that_changes_in_every_attempt_fails_the_run():
    agent = agent_on(Model([("nap", "a")]), nap)

    async def job(ctx: Context):
        await agent.run(f"It is {time.time()}", deps=ctx)

    result = harness_for(job).run("job")
    assert (result.status, result.attempts) == ("failed", 3)
    assert result.error_reason.startswith(
        "replay_mismatch: Each attempt gives the agent 'own' another"
    )


def test_a_tool_may_put_the_run_back_or_fail_it():
    def flaky(run: RunContext, word: str):
        raise Retry(5) if run.deps.attempt == 1 else Fail("No such order.")

    model = Model([("flaky", "")])
    result = harness_for(asking(agent_on(model, flaky))).run("job")
    assert (result.error_reason, result.attempts, len(model.asked)) == ("No such order.", 2, 1)


class Unavailable(Model):
    def reply(self, messages, info):
        self.asked.append(None)
        raise ModelAPIError("priced", "It is down.")


@pytest.mark.parametrize("kind", ["model", "capability"])
def test_a_replay_follows_the_fallback_that_answered_and_pays_its_price(kind):
    down, spare = Unavailable(), Model(name="dear")
    if kind == "model":
        agent = agent_on(FallbackModel(down, spare))
    else:
        agent = agent_on(down, capabilities=[ModelFallback(spare)])
    result = harness_for(asking(agent), lose_attempts=1).run("job")
    assert (result.cost_usd, len(down.asked), len(spare.asked)) == (5 * CENT, 1, 1)


def test_a_spent_budget_stops_the_agent():
    model = Model(*[[("echo", "a")]] * 9)
    agent = agent_on(model, echo, model_settings={"max_tokens": 10})
    result = harness_for(asking(agent)).run("job", max_cost_usd=2.5 * CENT)
    assert result.error_reason.startswith("budget_exceeded")
    assert (len(model.asked), result.cost_usd) == (2, 0.02)


class Wordy(Model):
    def reply(self, messages, info):
        self.asked.append(limit := (info.model_settings or {}).get("max_tokens"))
        reason = "length" if limit and limit < 2000 else "stop"
        return replace(Model().reply(messages, info), finish_reason=reason)


@pytest.mark.parametrize(
    ("own_limit", "budget", "sent", "status"),
    [
        (None, None, None, "completed"),
        (None, 100, 8192, "completed"),
        (None, 3, 2048, "completed"),
        (None, 1, 512, "failed"),
        (500, 1, 500, "completed"),  # the agent's own limit is its own affair
    ],
)
def test_a_budget_shortens_an_answer_but_never_passes_off_a_cut_one(
    own_limit, budget, sent, status
):
    agent = agent_on(model := Wordy(), model_settings=own_limit and {"max_tokens": own_limit})
    result = harness_for(asking(agent)).run("job", max_cost_usd=budget)
    assert (model.asked, result.status, result.cost_usd) == ([sent], status, CENT)


def test_agents_in_one_run_wait_for_each_others_reservations():
    agent = agent_on(model := Model(), model_settings={"max_tokens": 10})

    async def job():
        await asyncio.gather(*map(agent.run, "abcd"), return_exceptions=True)

    assert harness_for(job).run("job", max_cost_usd=2.5 * CENT).cost_usd == 2 * CENT
    assert len(model.asked) == 2


@pytest.mark.parametrize(("cents", "error"), [(1.5, "budget_exceeded"), (2.5, "")])
def test_an_agent_inside_a_stream_never_waits_for_that_stream(cents, error):
    short = {"max_tokens": 10}
    inner = agent_on(Model(), model_settings=short)

    async def translate(run, events):
        await asyncio.wait_for(inner.run("b"), 10)

    durability = FanoutDurability(event_stream_handler=translate)
    outer = Agent(Model(), name="outer", model_settings=short, capabilities=[durability])
    result = harness_for(asking(outer)).run("job", max_cost_usd=cents * CENT)
    assert (result.error_reason or "").partition(":")[0] == error


def test_a_call_whose_spend_is_refused_goes_on_counting(monkeypatch):
    async def fenced(ctx, **usage):
        raise FanoutError("attempt_revoked", "Its lease ran out, and it has not heard yet.")

    monkeypatch.setattr(Context, "ausage", fenced)
    agent = agent_on(model := Model(), model_settings={"max_tokens": 10})

    async def job():
        await asyncio.gather(*map(agent.run, "ab"), return_exceptions=True)

    harness_for(job).run("job", max_cost_usd=1.5 * CENT)
    assert len(model.asked) == 1


def test_an_image_is_not_reserved_by_its_bytes(monkeypatch):
    monkeypatch.setenv("FANOUT_MODEL_PRICES", '{"priced": {"input": 3, "output": 15}}')
    agent = agent_on(
        FunctionModel(lambda *_: ModelResponse([TextPart("A cat")]), model_name="priced")
    )
    photo = BinaryContent(bytes(10**6), media_type="image/png")
    assert harness_for(asking(agent, ["What?", photo])).call("job", max_cost_usd=0.2) == "A cat"


def test_a_model_with_no_price_is_refused_only_under_a_budget():
    harness = harness_for(asking(agent_on(model := Model(name="unlisted"))))
    with pytest.raises(FanoutError, match=r"unknown_price.*function:unlisted"):
        harness.call("job", max_cost_usd=1)
    assert not model.asked
    assert harness.call("job") == "go"


def test_a_test_may_override_the_model():
    agent = agent_on("openai:gpt-4.1", echo, defer_model_check=True)
    with agent.override(model=(model := Model([("echo", "a")]))):
        assert harness_for(asking(agent), lose_attempts=1).call("job") == "go a"
    assert len(model.asked) == 2


def test_tools_that_could_not_be_steps_are_refused():
    agent = agent_on(Model())
    job = lambda: agent.run_sync("go", toolsets=[FunctionToolset([echo])])  # noqa: E731
    with pytest.raises(UserError, match="Fanout"):
        harness_for(job).call("job")


def test_an_event_handler_sees_each_event_once():
    seen = []

    async def handle(run, events):
        seen.extend([each.event_kind async for each in events])

    durability = FanoutDurability(event_stream_handler=handle)
    agent = Agent(Model([("split", "a")]), name="own", tools=[split], capabilities=[durability])
    assert harness_for(asking(agent), lose_attempts=1).call("job") == "go A"
    assert [seen.count(each) for each in ("function_tool_call", "function_tool_result")] == [1, 1]


def test_a_signal_resolves_a_resume_token():
    tokens = []

    async def hand_over(run, requests, token):
        tokens.append((token, requests.approvals[0].tool_call_id))

    agent = agent_on(Model([("echo", "a")]), capabilities=[HandleDeferredToolCalls(hand_over)])
    agent.tool_plain(requires_approval=True)(echo)
    harness = harness_for(asking(agent))
    run_id = harness.start("job").run_id
    [(token, call)] = tokens
    harness.signal(*token.split("/"), DeferredToolResults(approvals={call: True}))

    assert (harness.result(run_id).output, len(tokens)) == ("go a", 1)


def test_fingerprints_cover_data_and_neither_use_up_nor_follow_other_objects():
    rows, loop = (n for n in range(2)), []
    loop.append(loop)
    assert fingerprint({"a": 1, "b": {2, 3}}, object()) == fingerprint(
        {"b": {3, 2}, "a": 1}, object()
    )
    values = [1, "1", True, [1], [[1]], [1, 2], [2, 1], {"a": 1}, Order(1, None), rows, loop]
    assert len(set(map(fingerprint, values))) == len(values)
    assert list(rows) == [0, 1]


@pytest.mark.parametrize("deps", [Order, json, json.loads, object(), range(2), httpx2.Client()])
def test_any_deps_has_a_steady_fingerprint(deps):
    assert fingerprint(opened(deps), [deps]) == fingerprint(opened(deps), [deps])
