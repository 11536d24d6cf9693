"""Token rates in the catalog, the claim and `explain`, with a worker that is moved by hand."""

import uuid
from dataclasses import replace

import pytest

from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.models import Allowance, Capability
from fanout_apps.fanouts.transitions import claim, token_rate
from fanout_apps.fanouts.transitions.journal import AttemptKey
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_platform import Client, capability
from fanout_platform.sdk.capabilities import declared
from fanout_platform.sdk.entries import Spend
from tests.support.by_hand import tasks
from tests.support.factories import TenantFactory


def declare(*options):
    [echo] = [each for each in declared if each.name == "test.echo"]
    publish([replace(echo, **each) for each in options])


def allowance_of(name):
    return Capability.objects.get(name=name).throttle.allowance


@pytest.fixture
def paced(hand, settings):
    """Claims what 100,000 tokens an hour allow, of which 10,000 may start at once."""
    settings.FANOUT_LEASE_SECONDS = 600
    shared = {"limit_key": "model"}
    declare(shared | {"token_rate": "100000/h"}, shared | {"name": "test.sleep"})

    def take():
        offers = [claim.Offer(claim.Lane(*lane[:4]), 0, 100) for lane in hand.lanes()]
        rows = [row for each in offers for row in claim.claim_within_limits(hand.claimant, each)[2]]
        return sorted(key for row in rows for key in map(AttemptKey, row.keys, row.attempts))

    return take


def report(hand, attempt, tokens, report=None):
    hand.append(attempt, Spend(10, tokens - 10, 0, report or uuid.uuid4()))


def counted():
    """The tokens of what has ended, and how much is in flight."""
    ledger = token_rate.read(allowance_of("test.echo")).ledger
    return sum(ledger.used.values()), len(ledger.flights)


def test_starts_follow_what_runs_report_and_explain_says_so(client, start, hand, paced):
    root = start(20)
    assert hand.claim() == []
    [first] = paced()
    assert paced() == []
    learning = client.explain(root).reasons[0]
    assert (learning.code, learning.runs) == ("rate_limited", 19)
    assert "first runs" in learning.detail

    report(hand, first, 1000)
    report(hand, first, 3000)
    hand.complete([first])
    assert len(paced()) == 2
    assert paced() == []
    spent = client.explain(root).reasons[0]
    assert (spent.code, spent.runs) == ("rate_limited", 17)
    assert "100,000 tokens in 3600 s" in spent.detail
    assert "raise token_rate" in spent.remedy


def test_a_limit_key_shares_it_across_capabilities_and_tenants(start, hand, paced):
    start(1)
    [first] = paced()
    report(hand, first, 50_000)
    hand.complete([first])
    Client.local(TenantFactory().name).dispatch(tasks(1, "test.sleep"))
    assert paced() == []

    declare({"limit_key": "model", "token_rate": "1000000/h"})
    assert len(paced()) == 1
    assert counted() == (50_000, 1)


@pytest.mark.parametrize(
    ("ending", "tokens"),
    [("completed", 0), ("parked", 0), ("woken", 0), ("cancelled", 500), ("crashed", 500)],
)
def test_an_attempt_that_reports_nothing_counts_only_if_it_was_cut_short(
    client, start, hand, paced, ending, tokens
):
    root = start(2)
    [first] = paced()
    report(hand, first, 500)
    hand.complete([first])
    [second] = paced()

    if ending == "completed":
        hand.complete([second])
    elif ending == "cancelled":
        client.cancel(root)
    elif ending == "crashed":
        hand.set_back([second], Kind.CRASHED)
    else:
        nested = hand.dispatch(second, 1)
        if ending == "woken":
            client.cancel(nested)
        hand.park(second, nested)

    assert counted() == (500 + tokens, 0)


def test_a_later_attempt_is_not_charged_for_an_earlier_one(start, hand, paced):
    start(1)
    [first] = paced()
    report(hand, first, 700)
    hand.set_back([first], Kind.CRASHED)
    [second] = paced()
    report(hand, second, 200)
    hand.complete([second])
    assert counted() == (900, 0)


def test_each_call_of_an_attempt_is_counted_once(start, hand, paced, catalog):
    start(1)
    [attempt] = paced()
    for tokens in (6000, 7000):
        call = uuid.uuid4()
        assert token_rate.ask_to_call(catalog["test.echo"], attempt, call, 40).starts
        assert counted()[1] == 1
        report(hand, attempt, tokens, call)
    assert counted() == (13_000, 0)
    room = token_rate.ask_to_call(catalog["test.echo"], attempt, uuid.uuid4(), 40)
    assert (room.starts, room.opens_in) == (0, pytest.approx(108, abs=30))


def test_all_agents_share_one_allowance_until_the_setting_goes(catalog):
    run = {"name": "agent.run", "limit_key": "one model"}
    retired = {"name": "agent.execution.specialist/old", "limit_key": "one model"}
    other = {"name": "agent.execution.specialist/new", "limit_key": "another"}
    declare(*(each | {"token_rate": "5/m"} for each in (run, retired, other)))
    assert allowance_of(run["name"]) == allowance_of(other["name"]) == Allowance.objects.get()
    declare(run)
    assert allowance_of(run["name"]) is None


def test_a_malformed_one_is_named():
    with pytest.raises(ValueError, match="token_rate must look like"):
        capability("paced", token_rate="200k")(lambda: None)
