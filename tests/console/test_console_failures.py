"""Failures by cause, in `explain` and on the pages, and the retry of one cause."""

import re

import pytest

from fanout_apps.fanouts.models import Run
from fanout_apps.fanouts.operations import invoke
from fanout_apps.fanouts.transitions import settle
from fanout_apps.fanouts.transitions.settle import Kind, Setback
from fanout_apps.tenants.callers import Caller
from fanout_platform.cli.views import explanation
from fanout_platform.contracts.base import Role
from fanout_platform.contracts.insight import EXPLAIN, ExplainRequest
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.outcomes import place_in
from tests.console.world import read
from tests.support.by_hand import run_of, tasks


def traceback(*frames):
    lines = (f'  File "{path}", line {line}, in work\n    code()\n' for path, line in frames)
    return f"Traceback (most recent call last):\n{''.join(lines)}ValueError: no\n"


def fail(attempt, message, line=1):
    trace = traceback(("/srv/shop.py", line))
    settle.set_back([Setback(*attempt, Kind.FAILED, message, None, trace)]).run()


def groups(client, fanout_id):
    return [(each.runs, each.place) for each in client.explain(fanout_id).reasons]


@pytest.fixture
def tolerated(client, hand):
    """A root whose runs succeed or fail, with failures of three causes at two depths."""
    labelled = [task | {"label": f"folder {n}"} for n, task in enumerate(tasks(6))]
    root = client.dispatch(labelled, name="root").fanout_id
    first, second, *others = hand.claim()
    nested = [hand.dispatch(parent, 4) for parent in (first, second)]
    for n, attempt in enumerate([*hand.claim(), *others]):
        kinds = [
            (f"KeyError: 'user-{n}'", 10),
            (f"KeyError: 'order-{n}'", 20),
            (f"No page at /wiki/{'abcdefghijkl'[n]} for 'x{n}'", 30),
        ]
        fail(attempt, *kinds[n % 3])
    for parent, below in zip((first, second), nested, strict=True):
        hand.join(parent, below)
    hand.complete([first, second])
    return root, nested


def test_failures_are_grouped_by_kind_and_place_over_the_tree(client, tenant, tolerated, operator):
    root, nested = tolerated
    expected = [(4, f"shop.py:{line} in work") for line in (30, 10, 20)]
    assert groups(client, root) == expected
    page = read(operator, f"go/{root}")
    assert page.count(">4 runs</a>") == page.count(">Retry these<") == 3
    assert re.search(f"folder 1 .*{nested[1]}", page)
    cause = client.explain(root).reasons[1].cause
    listed = read(operator, f"fanouts/{root}/failures/{cause}/")
    assert re.findall(r"user-\d+", listed) == ["user-9", "user-0", "user-3", "user-6"]

    reader = Caller(tenant.id, "key", Role.READER)
    assert "shop.py" not in str(invoke(reader, EXPLAIN, ExplainRequest(fanout_id=root)))

    Run.all_tenants.update(cause=None)  # as version 0.1.0 leaves them
    assert client.explain(root).reasons[1].cause == cause


def test_one_cause_is_retried_alone_with_the_runs_that_used_it(client, tolerated, operator):
    root, _ = tolerated
    reason = client.explain(root).reasons[2]
    assert reason.remedy.endswith(f"fanout retry {root} --cause {reason.cause}")
    address = f"act/retry-cause/?id={root}:{reason.cause}"
    assert "4 runs like" in read(operator, address)
    assert "Retried 6 runs." in operator.post(f"/admin/{address}", follow=True).text
    failed = Run.all_tenants.filter(status="failed").values_list("place", flat=True)
    assert sorted(failed) == [f"shop.py:{line} in work" for line in (10, 30) for _ in range(4)]
    assert "any longer" in read(operator, address)
    assert read(operator, f"go/{root}").count(">4 runs</a>") == 2  # also while it runs
    said = "\n".join(explanation(client.explain(root).wire())).partition("so far")[2]
    assert re.findall(r"At shop.py:(\d+)", said) == ["30", "10"]
    read(operator, f"act/retry-cause/?id={root}:x", 404)
    with pytest.raises(FanoutError, match="not both"):
        client.retry(root, cause=reason.cause, run_ids=reason.run_ids)


def test_a_nested_fanout_is_retried_where_it_failed(client, hand, operator):
    root = client.dispatch(tasks(1)).fanout_id
    [parent] = hand.claim()
    nested = hand.dispatch(parent, 1)
    hand.fail(hand.claim())
    hand.join(parent, nested)
    hand.complete([parent])
    assert operator.get(f"/admin/act/retry/?id={root}").context["form"]["deep"].value()
    for each in (root, nested):
        assert f"act/retry/?id={each}" in read(operator, f"go/{each}")
    assert "Retried 2 runs." in operator.post(f"/admin/act/retry/?id={nested}", follow=True).text
    assert client.status(root).status == "running"


def test_no_cause_is_hidden_however_many_there_are(client, hand, operator):
    root = client.dispatch(tasks(45)).fanout_id
    for line, attempt in enumerate(hand.claim()):
        fail(attempt, "ValueError: no", line)
    causes, cursor = [], None
    for left in (25, 5, 1):
        page = client.explain(root, cursor=cursor)
        assert page.reasons[-1].runs == left
        shown = read(operator, f"fanouts/{root}/?causes={cursor}")
        causes += [each.cause for each in page.reasons if each.cause and each.cause in shown]
        cursor = page.next_cursor
    assert (len(set(causes)), cursor) == (45, None)


def test_children_of_each_status_come_in_pages(client, hand):
    root = client.dispatch(tasks(15)).fanout_id
    claimed = hand.claim(12)
    hand.fail(claimed[0::4])
    hand.complete(claimed[1::4])
    hand.set_back(claimed[2::4], Kind.DEFERRED, delay=600)
    for status in ("failed", "completed", "waiting", "running", "pending"):
        first = client.aggregate(root, status=status, limit=2)
        rest = client.aggregate(root, status=status, cursor=first.next_cursor)
        expected = [run.public_id for run in Run.all_tenants.filter(status=status).order_by("id")]
        assert [each.run_id for each in first.children + rest.children] == expected
        assert (len(expected), rest.next_cursor) == (3, None)


def test_the_graph_shows_failed_runs_first_and_counts_the_rest(client, hand, operator):
    root = client.dispatch(tasks(100)).fanout_id
    claimed = hand.claim()
    hand.fail(claimed[90:])
    page = operator.get(f"/admin/fanouts/{root}/graph/")
    assert run_of(claimed[90]).public_id in page.text
    more = [(each.title, each.tone) for each in page.context["nodes"][-2:]]
    assert more == [("2 more", "failed"), ("90 more", "pending")]


def test_the_place_is_the_users_own_last_frame():
    runner = ("/env/lib/python3.11/site-packages/fanout_apps/engine/execute.py", 1)
    own, standard = ("/srv/shop.py", 2), ("/usr/lib/python3.11/json/decoder.py", 3)
    library = ("/env/lib/python3.11/site-packages/httpx/client.py", 4)
    assert place_in(traceback(runner, own, library, standard)) == "shop.py:2 in work"
    assert place_in(traceback(runner, library, standard)) == "client.py:4 in work"
    assert place_in(traceback(runner)) is place_in("Error\n    at f (worker.js:1:2)") is None
