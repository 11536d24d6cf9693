import html
import re
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db.models.functions import Now

from fanout_apps.console import searching
from fanout_apps.console.stuck import among
from fanout_apps.fanouts.models import Fanout, Outbox, Run, Throttle, Worker
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from fanout_platform import Client
from tests.console.world import HOSTILE, REVIEWING, populate, read, review
from tests.recall.conftest import drain, endpoint  # noqa: F401
from tests.support.by_hand import HandWorker, run_of

HOUR = timedelta(hours=1)


def listed(visitor, query=""):
    return [row.name for row in visitor.get(f"/admin/fanouts/?{query}").context["page"].rows]


def dispatch(client, name, label=None, capability="test.echo", **options):
    task = {"capabilityName": capability, "input": 1, "label": label}
    return client.dispatch([task], name=name, **options).fanout_id


def start(name, lease):
    runs = Run.all_tenants.filter(fanout__name=name)
    runs.update(status="running", attempts=1, lease_expires_at=Now() + lease)


@pytest.fixture
def idle_worker(catalog):
    """The row of a live worker that has test.echo and claims nothing."""
    able = [catalog["test.echo"]]
    return Worker.objects.create(
        id=uuid4(), name="host:1", capability_ids=able, slots=9, seen_at=Now() + HOUR
    )


def test_a_job_is_one_row_whose_page_says_what_it_waits_for(client, catalog, operator):
    job = client.jobs.open("test.echo", name="long", max_parallel=77).fanout_id
    assert "waits for more from its caller" in read(operator, f"go/{job}")
    for start in (0, 150):
        client.jobs.append(job, [1] * 150, start=start)
    assert listed(operator) == listed(operator, "q=lon") == ["long"]
    page = read(operator, f"go/{job}")
    assert "0 of 300" in page
    assert "<dd>77</dd>" in page


def test_the_list_calls_a_fan_out_stuck_for_the_reason_that_explain_gives(
    client, idle_worker, operator
):
    def check(fanout, code):
        stuck = operator.get("/admin/fanouts/").context["stuck"]
        [reason] = client.explain(fanout).reasons
        assert stuck[Fanout.all_tenants.get(uuid=fanout[4:]).id].code == reason.code == code
        page = read(operator, f"go/{fanout}")
        assert all(part in page for part in re.split(r"\d+ s more", reason.detail))  # time passes

    dispatch(client, "healthy")
    start("healthy", HOUR)
    queued = dispatch(client, "queued")
    assert "Nothing needs attention" in read(operator, "")
    check(dispatch(client, "unserved", capability="test.double"), "no_worker")
    client.pause(paused := dispatch(client, "paused"))
    check(paused, "paused")
    expired = dispatch(client, "expired")
    start("expired", -HOUR)
    check(expired, "lease_expired")
    assert "Sweep now" in read(operator, f"go/{expired}")
    assert listed(operator, "stuck=on") == ["expired", "paused", "unserved"]
    Fanout.all_tenants.update(created_at=Now() - HOUR)
    assert "Queued for over a minute" in read(operator, "")
    Throttle.objects.update(hold_until=Now() + HOUR)
    stuck = operator.get("/admin/fanouts/").context["stuck"]
    assert "rate_limited" in {each.code for each in stuck.values()}
    set_limits("acme", Limits(concurrency=1))
    check(queued, "rate_limited")
    Throttle.objects.update(hold_until=None)
    check(queued, "tenant_limit")


def test_the_remedy_for_a_hold_is_the_command_that_lifts_it(client, idle_worker, operator):
    held = dispatch(client, "held")
    Throttle.objects.filter(key="test.echo").update(key="a model", hold_until=Now() + HOUR)
    for page in ("", f"go/{held}"):
        assert "<code>fanout holds lift 'a model'</code>" in html.unescape(read(operator, page))


def test_the_overview_names_lost_workers_and_lag(tenant, idle_worker, operator):
    Worker.objects.update(seen_at=Now() - HOUR / 2)
    late = Outbox(tenant=tenant, consumer="recall", keys=[1, 2], created_at=Now() - HOUR)
    Outbox.all_tenants.bulk_create([late])
    page = read(operator, "")
    assert "host:1" in page
    assert "Recall is over 10 minutes behind, with 2 to go" in page


def test_search_and_filters(client, catalog, operator):
    dispatch(client, "Invoices", "march.pdf", parent_message_id="msg-7")
    Fanout.all_tenants.update(created_at=Now() - 2 * HOUR)
    client.cancel(dispatch(client, "100%", capability="test.double"))
    dispatch(Client.local(create_tenant("acme/test").name), "elsewhere")
    for query, names in {
        "q=voice": ["Invoices"],
        "q=MARCH": ["Invoices"],
        "q=msg-7": ["Invoices"],
        "q=%25": ["100%"],
        "status=cancelled": ["100%"],
        "status=pending&tenant=acme/prod": ["Invoices"],
        "capability=test.double": ["100%"],
        "age=hour": ["elsewhere", "100%"],
        "age=over-hour": ["Invoices"],
    }.items():
        assert listed(operator, query) == names, query


def test_a_search_goes_on_from_where_it_stopped(client, catalog, operator, monkeypatch):
    monkeypatch.setattr(searching, "SEARCHED_RUNS", 2)
    for name in "abcde":
        dispatch(client, name, "needle" if name in "ad" else None)
    found, before = [], 0
    while before is not None:
        page = operator.get(f"/admin/fanouts/?q=needle&before={before}").context["page"]
        found.append([row.name for row in page.rows])
        before = page.older
    assert found == [["d"], [], ["a"]]
    assert listed(operator, "q=a") == ["a"]


def test_children_come_in_pages(client, catalog, operator):
    fanout = client.map("test.echo", range(60)).fanout_id
    first = operator.get(f"/admin/fanouts/{fanout}/").context
    rest = operator.get(f"/admin/fanouts/{fanout}/?from={first['next_child']}").context
    assert [run.index for run in [*first["children"], *rest["children"]]] == list(range(60))


def test_the_pages_of_finished_work_tell_its_story(client, tenant, catalog, processes, operator):
    processes.worker(REVIEWING)
    crashed = client.dispatch([review("a", crash=True)], wait_seconds=60)
    context = operator.get(f"/admin/fanouts/{crashed.fanout_id}/").context
    [bars] = context["timeline"].lanes.values()
    assert [bar.ending and bar.ending.kind for bar in bars] == ["agent.attempt.lost", None]
    assert "Reclaimed" in read(operator, f"go/{crashed.fanout_id}")

    world = populate(tenant, "boom", width=2)
    [cause] = operator.get(f"/admin/fanouts/{world.fanout}/").context["causes"].reasons
    assert (cause.detail, cause.runs) == ("docs.review failed: ConnectionError: boom", 2)
    assert re.fullmatch(r"reviewing.py:\d+ in review", cause.place)
    for address, expected in {
        f"go/{world.fanout}": [world.nested],
        f"go/{world.nested}": [world.fanout, world.parent],
        f"fanouts/{world.fanout}/conflicts/": ["/verdict"],
        f"fanouts/{world.fanout}/graph/": [world.nested, "boom: tool"],
        f"go/{world.failed}": [
            "raise ConnectionError(cause)",
            Worker.live.latest("started_at").name,
        ],
        f"go/{world.run}": ["1,234", "$0.25"],
        f"go/{world.execution}": ["analysts", "Changes that will be made", "Silent analysts"],
        "": ["No live worker has test.echo", world.approval, "--width 101"],
    }.items():
        page = read(operator, address)
        assert [each for each in expected if each not in page] == [], address


def test_a_backlog_may_be_longer_than_a_statement_has_parameters(client, catalog):
    dispatch(client, "only")
    key = Fanout.all_tenants.get().id
    assert Fanout.all_tenants.filter(among(range(key, key + 70_000))).get().name == "only"


def test_an_outage_of_the_database_is_named(operator, postgres):
    postgres.stop(immediate=True)
    try:
        assert "PostgreSQL" in read(operator, "", 503)
    finally:
        postgres.start()


def test_a_run_shows_similar_results(client, operator, endpoint, drain):  # noqa: F811
    own, near, far = (
        client.executions.record(origin_type="message", origin_id="m", summary=summary)
        for summary in (f"red green {HOSTILE}", f"red pink {HOSTILE}", "one two three")
    )
    drain("recall")
    page = read(operator, f"go/{own.run_id}")
    assert (near.run_id in page, far.run_id in page, "<img src=x" in page) == (True, False, False)


def test_sweep_now_frees_an_expired_lease(client, catalog, operator, settings):
    settings.FANOUT_LEASE_SECONDS = 0  # a server that has just started gives workers one lease
    fanout = dispatch(client, "expired")
    start("expired", -HOUR)
    operator.post("/admin/act/sweep/?id=all")
    assert [run.status for run in client.results(fanout)] == ["pending"]


def test_a_fan_out_shows_its_scheduling_and_its_updates(client, idle_worker, operator):
    later = dispatch(client, "later", delay_seconds=7200, stop_after={"failures": 2})
    client.update(later, priority=7)
    Fanout.all_tenants.update(created_at=Now() - HOUR)
    page = operator.get(f"/admin/fanouts/{later}/").text
    for words in (">delayed<", "is delayed until", "2 failures", "<dd>7</dd>", "priority: 0 → 7"):
        assert words in page
    assert listed(operator, "stuck=on") == []
    assert "priority: 0 → 7" in operator.get("/admin/audit/").text
    client.cancel(later)
    Fanout.all_tenants.update(verdict="failed")
    assert listed(operator, "status=failed") == ["later"]
    assert listed(operator, "status=cancelled") == []


def test_a_log_is_shown_as_text(client, catalog, operator):
    client.map("test.echo", [1])
    hand = HandWorker(catalog.values())
    [attempt] = hand.claim()
    hand.print(attempt, "<script>alert(1)</script> \x1b[2J \u202e \0 \ud800\n")
    page = read(operator, f"runs/{run_of(attempt).public_id}/")
    assert r"&lt;script&gt;alert(1)&lt;/script&gt; \u001b[2J \u202e \x00 \ud800" in page
    hand.fail([attempt], "no \u202e such file")
    for address in (f"runs/{run_of(attempt).public_id}/", f"go/{run_of(attempt).fanout.public_id}"):
        page = read(operator, address)
        assert r"no \u202e such file" in page
        assert "\u202e" not in page


def test_a_worker_that_has_claimed_ahead_shows_no_more_runs_than_slots(
    client, idle_worker, operator
):
    client.map("test.echo", [1] * 12, name="ahead")
    start("ahead", HOUR)
    Run.all_tenants.update(claimed_by=idle_worker.id)
    assert '<td>9 <span class="c-faint">of 9' in read(operator, "workers/")
