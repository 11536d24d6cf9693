"""Whatever a capability takes, gives or raises, its run ends truthfully and the worker lives."""

import json

import pytest

from fanout_platform import Client
from fanout_platform.contracts.excerpts import size_of
from tests.engine.behaving import Order
from tests.support.factories import TenantFactory

AWKWARD = [
    "nul \0 byte",
    "lone \ud83d surrogate",
    "x" * 278 + "😀" * 5,
    "line\nbreaks\r\u2028",
    "\\ud800 and \\u0000 as plain text",
    {"z": 1, "a": {"\0": "\udc00"}, "summary": "\0\udfff"},
    [10**100, -0.0, 1.0, 1e-320],
    "",
    None,
    False,
]


@pytest.mark.parametrize("name", ["test.echo", "test.sync_echo"])
@pytest.mark.both_stores
def test_any_json_comes_back_unchanged_with_a_valid_summary(client, outcomes, name):
    started = client.map(name, AWKWARD)
    runs = outcomes(started)
    assert json.dumps([run.output for run in runs]) == json.dumps(AWKWARD)
    assert json.dumps([run.input for run in runs]) == json.dumps(AWKWARD)
    done = client.aggregate(started.fanout_id, include_outputs=True, include_merged=True)
    assert [child.output for child in done.children] == AWKWARD
    summaries = [child.summary for child in done.children]
    assert summaries[:3] == ["nul ? byte", "lone ? surrogate", "x" * 278 + "😀…"]


@pytest.mark.both_stores
def test_awkward_errors_settle_with_the_rest_of_their_batch(client):
    done = client.map("test.fail", ["\0", "\ud800", "😀" * 300], wait_seconds=60)
    assert [child.error_reason for child in done.children] == [
        "RuntimeError: ?",
        "RuntimeError: ?",
        "RuntimeError: " + "😀" * 265 + "…",
    ]


def test_huge_errors_leave_the_aggregate_small(client):
    done = client.map("test.fail", ["x" * 1_000_000] * 20, wait_seconds=60)
    assert (done.status, done.failed_children) == ("failed", 20)
    assert size_of(done) < 20 * 800


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("NaN", "at score: nan"),
        ("bytes", "type bytes"),
        ("cycle", "at [0]: it contains itself"),
        ("100 MB", "limit of 16 MB"),
        ("deep", "100 levels"),
        ("bottomless", "100 levels"),
    ],
)
@pytest.mark.both_stores("NaN", "deep")
def test_an_output_that_cannot_be_stored_fails_its_run_once(client, outcomes, name, cause):
    tasks = [{"capabilityName": each, "input": name} for each in ("bad.output", "test.echo")]
    bad, good = outcomes(client.dispatch(tasks))
    assert (bad.status, bad.attempts, good.status) == ("failed", 1, "completed")
    assert cause in bad.error_reason


@pytest.mark.parametrize("capability", ["bad.raise", "bad.raise_async"])
@pytest.mark.both_stores
def test_any_exception_fails_only_its_own_run(client, outcomes, capability):
    names = ["SystemExit", "KeyboardInterrupt", "CancelledError", "GeneratorExit", "Unprintable"]
    for run in outcomes(client.map(capability, [*names, "StopIteration"])):
        assert (run.status, run.attempts) == ("failed", 1)
        assert run.input in run.error_reason


@pytest.mark.parametrize(
    ("capability", "cause"),
    [
        ("bad.exit_in_a_task", "SystemExit: 3"),
        ("bad.same_key", "duplicate_key"),
        ("bad.join", "not_nested"),
        ("bad.blocking_context", "await ctx.aprogress"),
    ],
)
@pytest.mark.both_stores
def test_a_mistake_fails_its_run_with_the_cause(client, outcomes, capability, cause):
    [run] = outcomes(client.map(capability, [None]))
    assert (run.status, run.attempts) == ("failed", 1)
    assert cause in run.error_reason


@pytest.mark.both_stores
def test_models_are_converted_both_ways(client, outcomes):
    runs = outcomes(client.map("typed", [{"item": "tea"}, Order(item="jam", count=2)]))
    assert [run.output for run in runs] == [
        {"item": "tea", "count": 2},
        {"item": "jam", "count": 3},
    ]


@pytest.mark.both_stores
def test_a_context_knows_its_run_and_reads_its_siblings(client, outcomes, tenant):
    tasks = [{"capabilityName": name, "input": "first"} for name in ("test.echo", "curious")]
    _, run = outcomes(client.dispatch(tasks, max_parallel=1))
    assert run.output == [run.run_id, run.fanout_id, tenant.name, 1, 1, "first"]


@pytest.mark.parametrize("capability", ["bad.leak", "bad.leak_async"])
def test_no_context_passes_from_one_tenants_run_to_the_next(capability):
    for name in (TenantFactory().name, TenantFactory().name):
        done = Client.local(name).map(capability, range(40), wait_seconds=60)
        assert {child.summary for child in done.children} == {f"RuntimeError: {name} found [None]"}


@pytest.mark.both_stores
def test_an_async_run_is_stopped_at_its_timeout_and_counts_as_lost(client, outcomes, journal):
    [run] = outcomes(client.dispatch(journal.tasks("gated.briefly")))
    assert (run.status, run.attempts) == ("failed", 2)
    assert run.error_reason == "lease expired after 2 attempts: it timed out after 0.3 s"
    journal.wait_for("end", 2)


def test_swallowing_a_cancellation_does_not_make_a_success(client, outcomes, journal):
    [run] = outcomes(client.dispatch(journal.tasks("bad.swallow")))
    assert (run.status, run.output) == ("failed", None)


@pytest.mark.parametrize("capability", ["gated", "polite"])
@pytest.mark.both_stores
def test_running_code_is_told_of_a_cancel(client, outcomes, journal, capability):
    started = client.dispatch(journal.tasks(capability, 3))
    journal.wait_for("start", 3)
    client.cancel(started.fanout_id)
    journal.wait_for("end", 3)
    assert {(run.status, run.output) for run in outcomes(started)} == {("cancelled", None)}
