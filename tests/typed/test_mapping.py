"""`map` with the function itself: in a run, in a harness and on both clients."""

import asyncio
import pickle
from datetime import date

import pytest

from fanout_platform import AsyncClient, ChildFailed, FanoutError
from fanout_platform.testing import Harness
from tests.typed import work
from tests.typed.work import Doc, Note, Verdict, add, pipelines, review, rounds

LONG = "x" * 20_000  # more than an aggregate includes


def docs(*texts):
    return [Doc(text=text) for text in texts]


def verdict(text):
    return Verdict(word_count=len(text.split()), text=text, notes=[Note(date(2027, 1, 2))])


def run(parent, **options):
    harness = Harness(stubs={"parent": parent}, **options)
    return harness.call("parent"), harness


def test_outputs_are_whole_typed_and_in_task_order():
    assert Harness().map(review, docs("a b", LONG)).outputs == [verdict("a b"), verdict(LONG)]
    assert Harness().map(review, []).outputs == []
    assert Harness().map("typed.review", docs("a")).outputs[0]["wordCount"] == 1
    records = Harness().imap(review, docs("a", "raise"), ordered=True)
    assert [each.output for each in records] == [verdict("a"), None]


def test_a_failed_child_raises_only_where_the_outputs_are_read():
    def parent(ctx):
        done = ctx.map(review, docs("a", "raise", "b"))
        with pytest.raises(ChildFailed, match=r"1 of 3 .*inputs\[1\].*ValueError: unreadable"):
            done.outputs  # noqa: B018
        return [done.status, {index: each.text for index, each in done.succeeded.items()}]

    assert run(parent)[0] == ["partial", {"0": "a", "2": "b"}]


def test_what_is_no_capability_or_no_list_is_refused():
    with pytest.raises(TypeError, match="is not a capability"):
        Harness().map(docs, [1])
    with pytest.raises(FanoutError, match="give a list"):
        run(lambda ctx: ctx.map(add, {"left": 1, "right": 2}))


@pytest.mark.parametrize(
    ("parent", "output", "children"), [(rounds, 20_003, 4), (pipelines, [2, 20_001], 4)]
)
def test_replays_find_each_map_again(parent, output, children):
    harness = Harness(lose_attempts=1)
    assert harness.call(parent, ["a", LONG]) == output
    assert len(harness.runs()) == 1 + children


def test_equal_maps_are_separate_work_also_beside_a_step_that_replays_skip():
    def parent(ctx):
        def once():
            return ctx.map(add, [{"left": 1, "right": 1}]).fanout_id

        return [ctx.step("first", once), once(), once()]

    found, harness = run(parent, lose_attempts=1)
    assert len(set(found)) == len(harness.runs(add)) == 3


def test_inputs_that_change_on_a_replay_are_named():
    with pytest.raises(FanoutError, match=r"replay_mismatch.*input\.left was 1, and is now 2"):
        run(lambda ctx: ctx.map(add, [{"left": ctx.attempt, "right": 1}]))


def test_several_parameters_are_the_fields_of_an_object():
    inputs = [{"left": 1, "right": 2}, {"right": 1, "left": 2, "times": 3}]
    assert Harness().map(add, inputs).outputs == [3, 9]
    with pytest.raises(FanoutError, match='"right" is a required property'):
        Harness().call(add, {"left": 1})
    assert Harness(stubs={"typed.add": lambda left, right: 0}).call(add, inputs[0]) == 0


def test_on_a_worker_through_both_clients(processes, remote, server, api_key):
    processes.worker(work.__file__)
    started = remote.map(review, docs("a b", LONG))
    assert started.outputs == remote.wait(started).outputs == [verdict("a b"), verdict(LONG)]
    assert pickle.loads(pickle.dumps(remote.wait(started))) == remote.wait(started.fanout_id)
    assert remote.map(rounds, [["a", LONG]]).outputs == [20_003]
    assert remote.map("typed.pipelines", [["a", LONG]]).outputs == [[2, 20_001]]
    assert [each.output for each in remote.imap(review, docs("a"))] == [verdict("a")]
    with pytest.raises(ChildFailed, match=r"invalid_output: .* at notes\[0\]\.day"):
        remote.map(review, docs("misfit")).outputs  # noqa: B018

    entries = {each.name: each for each in remote.capabilities()}
    assert entries["typed.review"].output_schema["required"] == ["wordCount", "text"]
    assert entries["typed.add"].output_schema == {"type": "integer"}
    assert entries["typed.add"].input_schema["required"] == ["left", "right"]

    async def asynchronously():
        async with AsyncClient(server.url, api_key) as client:
            assert (await client.map(review, docs("a"), wait_seconds=60)).outputs == [verdict("a")]
            assert [each.output async for each in client.imap(review, docs("a"))] == [verdict("a")]
            later = await client.map(review, docs(LONG), delay_seconds=0.2)
            with pytest.raises(FanoutError, match="blocking_call"):
                later.outputs  # noqa: B018
            assert (await client.wait(later)).outputs == [verdict(LONG)]

    asyncio.run(asynchronously())
