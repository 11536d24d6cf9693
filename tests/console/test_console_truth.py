"""What actions report, forms that are old or sent twice, and what approvers are shown."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.test import Client as Visitor

from fanout_apps.console.invisible import with_visible_text
from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts.models import Approval, Event, Fanout
from fanout_apps.fanouts.transitions.approvals import pass_gate
from fanout_apps.telemetry.models import Webhook
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from fanout_apps.tenants.models import ApiKey, Organization
from fanout_platform import FanoutError, admin
from fanout_platform.sdk.outcomes import Parked
from tests.console.world import NOBODY, act, read
from tests.support.by_hand import HandWorker, tasks


def banners(response):
    found = re.findall('role="(?:status|alert)">(.*?)</(?:div|p)>', response.text, re.S)
    return [html.unescape(" ".join(re.sub("<.*?>", " ", each).split())) for each in found]


def hidden_in(page):
    inputs = re.findall('<input type="hidden" name="(.*?)" value="(.*?)"', page)
    return {name: html.unescape(value) for name, value in inputs}


def logged(kind):
    return [each.data for each in Event.all_tenants.filter(kind=f"agent.subagent.{kind}")]


def ask(hand, attempt, summary="Ship it", proposal="p"):
    with pytest.raises(Parked):
        hand.write(lambda key: pass_gate(key, "ship", proposal, summary), attempt)
    return Approval.all_tenants.latest("id").public_id


def test_only_the_runs_that_changed_are_counted(client, catalog, operator):
    hand = HandWorker(catalog.values())
    labelled = [task | {"label": f"page {n}"} for n, task in enumerate(tasks(5))]
    fanout = client.dispatch(labelled).fanout_id
    runs = [each.run_id for each in client.results(fanout)]
    hand.complete(hand.claim(3))
    asked = read(operator, f"act/cancel-runs/?id={fanout}&run={runs[1]}&run={runs[4]}")
    assert re.findall(r"page \d", asked) == ["page 1", "page 4"]

    for name, chosen, words in [
        ("cancel-runs", runs[:3], "Every selected run had already ended, so nothing changed."),
        ("cancel-runs", runs, "Cancelled 2 runs. 3 had already ended."),
        ("retry-runs", runs[:3], "Every selected run had succeeded, so nothing was retried."),
        ("retry-runs", runs, "Retried 2 runs."),
    ]:
        assert banners(act(operator, name, fanout, run_ids=chosen))[0].endswith(words)
        assert AuditRecord.objects.latest("id").outcome == words
    assert logged("cancelled") == logged("retried") == [{"actor": "console:operator", "runs": 2}]


def test_what_changes_nothing_says_so_and_leaves_no_event(client, catalog, operator):
    fanout = client.map("test.echo", [1]).fanout_id
    names = ["resume", "pause", "pause", "resume", "cancel", "cancel", "pause"]
    said = [banners(act(operator, name, fanout))[0] for name in names]
    assert ["nothing changed" in each for each in said] == [1, 0, 1, 0, 0, 1, 1]
    assert [len(logged(kind)) for kind in ("paused", "resumed", "cancelled")] == [1, 1, 1]
    assert "exists already" in banners(act(operator, "create-tenant", "new", name="acme/prod"))[0]


def test_a_bulk_action_has_one_banner_that_leads_with_refusals(client, catalog, operator):
    *ended, busy = (client.map("test.echo", [1], name=f"n{n}").fanout_id for n in range(4))
    client.cancel(ended[0])
    [banner] = banners(act(operator, "cancel", *ended))
    assert banner.startswith("Cancel: 2 done, 1 unchanged. n0 in acme/prod: It had already")
    [banner] = banners(act(operator, "retry", *ended, busy))
    assert banner.startswith("Retry: 3 done, 1 refused. n3 in acme/prod:")


def test_an_old_tab_changes_only_the_limits_that_it_edited(tenant, operator):
    limits = {"width": 100, "depth": 3, "descendants": 250}
    old = hidden_in(read(operator, "act/limits/?id=acme")) | limits
    said = act(operator, "limits", "acme", **limits, capabilities="docs.*, mail.send,")
    assert "No capability matches docs.* or mail.send yet." in banners(said)[0]
    act(operator, "limits", "acme", **old, concurrency=5)
    stored = Organization.objects.values_list("concurrency", "capabilities")
    assert stored.get() == (5, ["docs.*", "mail.send"])

    refused = act(operator, "limits", "acme", **old, capabilities="*")
    assert "it is now docs.* mail.send" in banners(refused)[0]
    assert stored.get() == (5, ["docs.*", "mail.send"])
    act(operator, "limits", "acme", **limits, **hidden_in(refused.text), capabilities="*")
    assert stored.get() == (5, ["*"])


def test_globs_and_names_that_cannot_be_meant_are_refused(tenant, visit):
    root = visit("root", superuser=True)
    with pytest.raises(FanoutError, match="invalid_glob"):
        set_limits("acme", Limits(capabilities=["docs.*,mail.*"]))
    for name in ("ACME/test", "acme/PROD"):
        assert "only in its case" in banners(act(root, "create-tenant", "new", name=name))[0]
    assert [each.name for each in admin.list_tenants()] == ["acme/prod"]


@pytest.mark.parametrize(
    ("name", "form", "model"),
    [
        ("create-key", {"role": "reader"}, ApiKey),
        ("create-webhook", {"url": NOBODY, "events": "execution.finished"}, Webhook),
    ],
)
def test_a_form_that_is_sent_again_acts_once(tenant, operator, name, form, model):
    def opened():
        return hidden_in(read(operator, f"act/{name}/?id=acme/prod")) | form

    def send(values):
        try:
            return operator.post(f"/admin/act/{name}/?id=acme/prod", values).status_code
        finally:
            connection.close()

    sent = opened()
    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(send, [sent] * 4)) == [200, 302, 302, 302]
    again = banners(act(operator, name, "acme/prod", **sent))[-1]
    assert "sent already" in again
    assert model.all_tenants.get().public_id in again
    assert AuditRecord.objects.count() == 1
    act(operator, name, "acme/prod", **opened())
    assert model.all_tenants.count() == 2


def test_a_decision_that_comes_too_late_is_the_first_thing_seen(client, catalog, operator):
    hand = HandWorker(catalog.values())
    client.map("test.echo", [1])
    approval = ask(hand, *hand.claim())
    assert "Yes, reject" in read(operator, f"act/reject/?id={approval}")
    act(operator, "approve", approval)
    for page in (
        act(operator, "reject", approval).text,
        read(operator, f"act/reject/?id={approval}"),
    ):
        region = page.partition('id="region"')[2]
        assert "already approved by console:operator" in region.partition("</p>")[0]
        assert "<button" not in region.partition("<footer>")[2]
        assert "Yes, reject" not in region


def test_an_approval_says_for_what_and_whom_and_hides_no_character(client, catalog, operator):
    unseen = "\u202e\u3164\u034f\ufe0f\U000e0101"
    escaped = r"\u202e\u3164\u034f\ufe0f\udb40\udd01"
    hand = HandWorker(catalog.values())
    fanout = client.dispatch([tasks(1)[0] | {"label": f"label{unseen}"}], name=unseen).fanout_id
    approval = ask(hand, *hand.claim(), summary=f"summary{unseen}", proposal=[f"change{unseen}"])
    dispatcher = Fanout.all_tenants.get().dispatched_by
    for address in ("", "approvals/", f"go/{approval}", f"act/approve/?id={approval}"):
        text = re.sub("<.*?>", "", read(operator, address))
        assert not set(unseen) & set(text), address
        for words in (f"for label{escaped}", f"summary{escaped}", f"dispatched by {dispatcher}"):
            assert words in text, address
        assert not address or f"change{escaped}" in text
    assert not set(unseen) & set(re.sub("<.*?>", "", read(operator, f"go/{fanout}")))


def test_what_a_form_sends_back_keeps_its_invisible_characters():
    kept = '<input value="a\u200d"><textarea>\u200d</textarea><option>\u200d</option>\t\xa0é'
    assert with_visible_text(f"{kept}\u200d") == rf"{kept}\u200d"


def test_refusals_name_fields_by_their_labels(client, catalog, operator):
    fanout = client.map("test.echo", [1]).fanout_id
    [banner] = banners(act(operator, "retry", fanout, max_cost_usd=-1))
    assert banner.startswith("“New budget in US dollars”: ")
    forger = Visitor(enforce_csrf_checks=True)
    forger.cookies = operator.cookies
    assert "That form has expired" in act(forger, "cancel", fanout).text


def test_the_audit_log_is_searched_within_ones_own_organizations(tenant, operator):
    theirs = create_tenant("globex/prod").organization
    for organization, actor, refused in [
        (tenant.organization, "ann", False),
        (tenant.organization, "bob", True),
        (theirs, "ann", True),
    ]:
        who = {"organization": organization, "actor": actor}
        AuditRecord.objects.create(**who, action="Pause", target="fan_1", refused=refused)

    def found(query):
        return [each.actor for each in operator.get(f"/admin/audit/?{query}").context["page"].rows]

    assert found("q=pause+ANN") == ["ann"]
    assert found("refused=on") == ["bob"]
    assert found("q=fan_1&organization=acme") == ["bob", "ann"]
    read(operator, "audit/?organization=globex", 404)
