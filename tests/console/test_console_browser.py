"""A real browser on a real server. Once a remedy is applied, no page is reloaded by hand."""

import re

import pytest
from playwright.sync_api import expect

from fanout_apps.tenants.accounts import Limits, set_limits
from tests.console.world import HOSTILE, REVIEWING, populate, report, review
from tests.support.fixtures import CAPABILITIES
from tests.support.waiting import eventually


def open_from_overview(page, name, label):
    page.goto("/admin/")
    row = page.locator("#attention .c-item", has_text=name)
    expect(row).to_contain_text(label)
    row.get_by_role("link", name=name).click()


def confirm(page, action, within="#why", **fields):
    page.locator(within).get_by_role("link", name=action, exact=True).click()
    for label, value in fields.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name=f"Yes, {action}").click()


@pytest.mark.timeout(400)
def test_an_operator_frees_stuck_work_and_approves_a_report(client, catalog, processes, page):
    paused = client.map("test.sleep", [1, 1], name="Nightly check").fanout_id
    client.pause(paused)
    client.map("test.echo", [1], name="Smoke test")
    open_from_overview(page, "Smoke test", "No live worker has test.echo")
    expect(page.locator("#why")).to_contain_text("fanout worker --capabilities")
    processes.worker(CAPABILITIES, REVIEWING)
    expect(page.locator("#status")).to_have_text("completed")

    open_from_overview(page, "Nightly check", "Paused")
    expect(page.locator("#why")).to_contain_text("The fan-out is paused.")
    confirm(page, "Resume")
    expect(page.locator("#status")).to_have_text("completed")

    set_limits("acme", Limits(concurrency=1))
    hog = client.map("test.sleep", [400], name="Hog").fanout_id
    eventually(lambda: client.status(hog).status == "running")
    client.map("test.echo", [1, 2], name="Squeezed")
    open_from_overview(page, "Squeezed", "at its limit")
    expect(page.locator("#why")).to_contain_text("The tenant is at its limit of 1 runs at once.")
    confirm(page, "Change limits", Concurrency="10")
    expect(page.locator("#status")).to_have_text("completed")

    proposal = report("Remove the dead link")
    client.executions.start(workload="audit", input=proposal, name="Audit", wait_seconds=60)
    open_from_overview(page, "Audit", "to approve")
    expect(page.locator("#approvals")).to_contain_text(re.compile("tool.{1,4}Remove the dead link"))
    confirm(page, "Approve", within="#approvals", Note="Checked")
    expect(page.locator("#status")).to_have_text("completed")
    expect(page.locator("#approvals")).to_contain_text("approved by console:operator")

    client.dispatch([{"capabilityName": "docs.publish", "input": n} for n in (1, 2)], name="Ship")
    page.goto("/admin/fanouts/?stuck=on")
    page.get_by_role("link", name="Ship").click()
    page.get_by_role("link", name="Review").click()
    page.get_by_label("All").check()
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("button", name="Yes, approve").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto("/admin/fanouts/?q=Ship")
    expect(page.locator("tbody .c-badge")).to_have_text("completed")

    page.goto("/admin/fanouts/?status=running")
    page.get_by_label("Select all").check()
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.get_by_text("Hog in acme/prod: Cancelled.")).to_be_visible()


def test_hostile_text_is_inert_and_a_lost_server_is_announced(
    client, tenant, catalog, processes, page
):
    processes.worker(REVIEWING)
    world = populate(tenant, HOSTILE)
    for address in [
        "",
        f"go/{world.execution}",
        f"fanouts/{world.fanout}/graph/",
        f"go/{world.fanout}",
    ]:
        page.goto(f"/admin/{address}")
        expect(page.locator("#region")).to_contain_text("<img src=x")
    expect(page.locator("#conflicts")).to_contain_text("<img src=x")

    large = client.map("test.echo", [HOSTILE * 500 + "the end"]).fanout_id
    page.goto(f"/admin/go/{next(iter(client.results(large))).run_id}")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator("#input")).to_contain_text("the end")

    page.set_viewport_size({"width": 390, "height": 700})  # a phone
    wide = client.dispatch([review("a")] * 50, wait_seconds=60).fanout_id
    page.goto(f"/admin/go/{wide}")
    sideways = page.locator("#children .c-scroll").evaluate("e => e.scrollWidth - e.clientWidth")
    assert (sideways, page.locator("#timeline").bounding_box()["height"] < 700) == (0, True)

    page.goto("/admin/metrics/?window=6+h")
    expect(page.locator("#charts")).to_contain_text("6 h ago")
    expect(page.get_by_text("bars of runs are estimates")).to_be_visible()

    page.goto("/admin/")
    expect(page.locator("#charts")).to_contain_text("Runs completed")
    client.map("test.echo", [1], name="A newcomer")
    expect(page.locator("#attention")).to_contain_text("A newcomer")
    assert page.locator("#charts").is_visible()
    page.server.kill()
    expect(page.locator("#stale")).to_be_visible()
