"""A run's journal and its live log, and signals and updates from the console."""

import json
import re
from datetime import UTC, datetime, timedelta
from html import unescape

import pytest
from django.utils.html import strip_tags

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts.models import Fanout, Signal, Step
from fanout_platform.sdk.waits import receiving, sleeping
from tests.console.world import buttons, read, send
from tests.support.by_hand import run_of


@pytest.fixture
def attempt(client, hand):
    client.map("test.echo", [1])
    return hand.claim()[0]


def begin(hand, attempt, wait):
    wait.place = wait.name
    return hand.wait(attempt, wait)


def entries(visitor, run, query=""):
    section = read(visitor, f"runs/{run}/?{query}").partition('id="journal"')[2]
    rows = re.findall(r'c-entry">(.*?)</div>', section.partition("</section>")[0], re.DOTALL)
    return [" ".join(unescape(strip_tags(row)).split()) for row in rows]


def test_the_journal_tells_what_a_run_did_in_order(client, hand, attempt, operator):
    run = run_of(attempt).public_id
    assert entries(operator, run) == []
    hand.store_step(attempt, "fetch", '{"rows":3}')
    hand.spend(attempt, 0.25)
    begin(hand, attempt, sleeping(1200, "nap"))
    hand.dispatch(attempt, 2, key="parts", name="Parts")
    begin(hand, attempt, receiving("go", None, None, "Go on?"))
    client.signal(run, "go", "yes")
    begin(hand, attempt, receiving("brief", 0, None, None))
    begin(hand, attempt, receiving("more", None, None, None))
    client.signal(run, "other", 7)
    hand.store_step(attempt, "large", json.dumps("x" * 500_000))
    expected = [
        r'step fetch \{"rows":3\}',
        r"spend \$0.25 for 0 tokens in and 0 out",
        r"sleep nap for 20 min, until 20.* UTC",
        r"dispatch Parts pending 2 runs, key parts",
        r'question go got a signal after .* Go on\? "yes"',
        r'signal go "yes"',
        r"receive brief timed out after 0 ms",
        r"receive more is waiting",
        r"signal other not received yet 7",
        r'step large "x{98}…"x{1998}…',
    ]
    for pattern, entry in zip(expected, entries(operator, run), strict=True):
        assert re.fullmatch(pattern, entry)
    hand.fail([attempt])
    assert entries(operator, run)[7:9] == [
        "receive more got nothing before the run ended",
        "signal other never received 7",
    ]


def test_a_long_journal_comes_in_pages_and_starts_at_its_end(tenant, attempt, operator):
    steps = [Step(tenant=tenant, run_id=attempt.run, name=n, value="0") for n in range(3010)]
    Step.all_tenants.bulk_create(steps)
    run = run_of(attempt).public_id
    for query, first in {"": 2960, "entry=0": 0, "entry=70": 70, "entry=9999": 2960}.items():
        assert entries(operator, run, query) == [f"step {n} 0" for n in range(first, first + 50)]
    page = read(operator, f"runs/{run}/?entry=70")
    assert "71 to 120 of 3,010" in page
    assert re.findall(r"entry=(\d+)#journal", page) == ["0", "20", "120"]


def test_the_remedy_for_a_wait_is_its_signal_or_its_question(client, hand, attempt, operator):
    run = run_of(attempt)
    hand.park_on(attempt, begin(hand, attempt, receiving("seats", None, int, None)))
    address = buttons(operator, f"go/{run.fanout}")["Send signal"]
    assert 'name="name" value="seats"' in read(operator, address)
    assert "not valid JSON" in send(operator, address, value="two", status=400)
    assert "does not fit the type" in send(operator, address, value='"two"', status=400)
    assert "Sent seats: 2" in send(operator, address, value="2")
    assert [(each.name, each.value) for each in Signal.all_tenants.all()] == [("seats", "2")]

    [attempt] = hand.claim()
    hand.park_on(attempt, begin(hand, attempt, receiving("why", None, None, "Why?")))
    assert "See questions" in buttons(operator, f"go/{run.fanout}")
    question = buttons(operator, "questions/")["Answer"]
    client.cancel(run.fanout.public_id)
    assert "has ended" in read(operator, address)
    assert "has ended" in read(operator, question)
    assert "Send signal" not in buttons(operator, f"runs/{run}/")


def test_an_update_changes_only_what_was_edited(client, catalog, operator):
    fanout_id = client.map("test.echo", [1, 2, 3], max_parallel=1, max_cost_usd=2).fanout_id
    address = buttons(operator, f"go/{fanout_id}")["Update"]
    older_tab = operator.get(f"/admin/{address}")
    assert "Nothing changed" in send(operator, address)
    assert "Runs at once: 1 → 2. Priority: 0 → 7." in send(
        operator, address, max_parallel=2, priority=7
    )
    start = (datetime.now(UTC) + timedelta(days=1)).replace(second=0, microsecond=0)
    edits = {"max_cost_usd": 5, "timeout_seconds": 90, "start_at": f"{start:%Y-%m-%dT%H:%M}"}
    send(operator, address, older_tab, **edits)
    now = client.status(fanout_id)
    assert (now.max_parallel, now.priority, now.max_cost_usd) == (2, 7, 5)
    assert (now.timeout_seconds, now.start_at) == (90, start)

    assert "not removed" in send(operator, address, max_cost_usd="", status=400)
    assert "“Budget in US dollars”: " in send(operator, address, max_cost_usd=-1, status=400)
    assert "a date and a time" in send(operator, address, start_at="soon", status=400)
    audit = AuditRecord.objects.filter(action="Update", target=fanout_id).order_by("id")
    assert [each.refused for each in audit] == [False] * 3 + [True] * 2

    start_now = buttons(operator, f"go/{fanout_id}")["Start now"]
    assert "no longer delayed" in send(operator, start_now)
    assert not Fanout.all_tenants.get().is_delayed
    assert "was not delayed" in send(operator, start_now)
    client.cancel(fanout_id)
    assert "It has ended" in read(operator, address)


def test_the_remedy_updates_the_fanout_that_is_at_its_limit(hand, attempt, operator):
    hand.dispatch(attempt, 3, max_parallel=1)
    hand.claim()
    root, nested = Fanout.all_tenants.order_by("id")
    address = buttons(operator, f"go/{root}")["Update"]  # the last, which is the remedy's
    assert 'name="priority"' not in read(operator, address)
    send(operator, address, max_parallel=2)
    nested.refresh_from_db()
    assert (nested.max_parallel, len(hand.claim())) == (2, 1)
