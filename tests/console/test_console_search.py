"""Finding work by short ids and labels, and what the pages say of pauses and of the cache."""

import html
import re

from fanout_apps.console import searching
from fanout_apps.console.views import fanout as fanout_view
from fanout_apps.fanouts.models import Capability, Fanout, Run
from fanout_apps.tenants.accounts import create_key, create_tenant
from tests.console.world import read
from tests.support.by_hand import HandWorker, tasks


def labelled(client, *labels, **options):
    given = [{"capabilityName": "test.echo", "input": 1, "label": each} for each in labels]
    fanout_id = client.dispatch(given, **options).fanout_id
    return fanout_id, [each.run_id for each in client.results(fanout_id)]


def led_to(visitor, text):
    return visitor.get(f"/admin/fanouts/?q={text}", follow=True).request["PATH_INFO"]


def test_a_short_id_leads_to_its_page(client, tenant, catalog, operator, visit):
    Capability.objects.update(requires_approval=True)
    fanout_id, run_ids = labelled(client, *"abcdefgh")
    stranger = visit("stranger", create_tenant("globex/prod"))
    for each in (fanout_id, *run_ids, client.approvals.list()[0].approval_id):
        assert each in led_to(operator, each[:12])
        assert led_to(stranger, each[:12]) == "/admin/fanouts/"
    key = create_key(tenant.name, "reader")[0].public_id
    assert led_to(operator, key[:12]) == "/admin/tenants/acme/prod/"


def test_a_label_leads_to_its_run(client, catalog, operator):
    fanout_id, run_ids = labelled(client, "march.pdf", *(f"may {n}.pdf" for n in range(7)))
    assert run_ids[0] in led_to(operator, "march.pdf")
    page = read(operator, "fanouts/?q=MAY")
    assert [each in page for each in run_ids] == [False, *[True] * 5, False, False]
    assert f"{fanout_id}/?label=MAY" in page


def test_a_large_job_is_searched_a_stretch_at_a_time(client, catalog, operator, monkeypatch):
    monkeypatch.setattr(searching, "SEARCHED_RUNS", 3)
    monkeypatch.setattr(fanout_view, "SEARCHED_RUNS", 3)
    _, older = labelled(client, "x1")
    large, run_ids = labelled(client, "x2", *"aaaaaa", "x3")

    def stretches(path, query, following):
        while query:
            page = html.unescape(read(operator, path + query)).split('id="children"')[-1]
            yield [n for n, each in enumerate([*older, run_ids[0], run_ids[7]]) if each in page]
            query = (found := re.search(f'href="([^"#]*)[^"]*">{following}', page)) and found[1]

    assert list(stretches("fanouts/", "?q=x", "Search older")) == [[2], [], [0, 1]]
    assert list(stretches(f"fanouts/{large}/", "?label=x", "Search on")) == [[1], [], [2]]


def test_paused_is_a_status_and_a_root_names_its_paused_part(client, catalog, operator):
    root = client.dispatch(tasks(2), name="root").fanout_id
    hand = HandWorker(catalog.values())
    parents = hand.claim()
    part, _ = (hand.dispatch(each, 1, name=n) for each, n in zip(parents, "AB", strict=True))
    client.pause(part)
    client.pause(client.dispatch(tasks(1), name="whole").fanout_id)
    client.dispatch(tasks(1), name="other")
    listed = operator.get("/admin/fanouts/?status=paused")
    assert [each.name for each in listed.context["page"].rows] == ["whole", "root"]
    assert listed.text.count('"c-badge paused"') == 1
    for page in (listed.text, read(operator, "")):
        assert re.search(f"Paused, in its part <a [^>]*{part}", page)
    reason = client.explain(root).reasons[0]
    assert (reason.detail, reason.remedy[-36:]) == ("Its part A is paused.", part)
    for address in (f"go/{root}", ""):
        assert f"act/resume/?id={part}" in read(operator, address)


def test_the_pages_show_hits_and_savings(client, catalog, operator):
    fanout_id, run_ids = labelled(client, "a", "b")
    Fanout.all_tenants.update(cached=2, saved_usd=1.5)
    Run.all_tenants.update(cached=True)
    assert "2 hits, $1.50 saved" in read(operator, f"go/{fanout_id}")
    assert "2 cached" in read(operator, "fanouts/")
    assert "came from the cache" in read(operator, f"go/{run_ids[0]}")
