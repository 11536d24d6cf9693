"""Downloads, selections, live updates and repeated clicks, in Chromium and in Firefox."""

from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from fanout_apps.fanouts.models import Event
from fanout_apps.fanouts.transitions.settle import Kind
from fanout_apps.tenants.models import ApiKey
from tests.console.conftest import both_browsers
from tests.console.test_console_payloads import check_download
from tests.support.by_hand import HandWorker, run_of

HURRIED = "const wait = setTimeout; setTimeout = (then, ms) => wait(then, ms === 3000 ? 400 : ms)"
TICKED = "[...document.querySelectorAll('[name=id]:checked')].map((box) => box.value)"


@both_browsers
def test_a_page_keeps_what_its_user_is_doing(client, catalog, page):
    """One test, since starting a browser and a server takes longer than all of these steps."""
    page.add_init_script(HURRIED)
    check_download(client, page)
    a_traceback_keeps_its_scroll_and_selection(client, catalog, page)
    a_log_and_a_journal_grow_in_place(client, catalog, page)
    ticks_stay_with_their_ids(client, page)
    a_double_click_makes_one_key_and_shows_it(page)
    typing_goes_on_and_a_lost_session_is_announced(client, page)


def a_traceback_keeps_its_scroll_and_selection(client, catalog, page):
    hand = HandWorker(catalog.values())
    fanout = client.map("test.echo", [1]).fanout_id
    [attempt] = hand.claim()
    hand.set_back([attempt], Kind.DEFERRED, delay=600)
    Event.all_tenants.filter(kind="agent.attempt.deferred").update(traceback="a frame\n" * 300)
    page.goto(f"/admin/go/{next(iter(client.results(fanout))).run_id}")
    traceback = page.locator("#attempts pre")
    traceback.evaluate("pre => { pre.scrollTop = 700; getSelection().selectAllChildren(pre) }")
    client.cancel(fanout)
    expect(page.locator("#status")).to_have_text("cancelled")
    assert traceback.evaluate("pre => pre.scrollTop") == 700
    assert page.evaluate("getSelection().toString()").count("a frame") == 300


def a_log_and_a_journal_grow_in_place(client, catalog, page):
    hand = HandWorker(catalog.values())
    client.map("test.echo", [1])
    [attempt] = hand.claim()
    hand.store_step(attempt, "first", f'"{"long " * 50}"')
    page.goto(f"/admin/go/{run_of(attempt)}")
    page.locator("#journal summary").click()
    hand.print(attempt, "".join(f"line {n}\n" for n in range(200)))
    hand.store_step(attempt, "second", "2")
    expect(page.locator("#journal .c-entry").last).to_contain_text("second")
    expect(page.locator("#log")).to_contain_text("line 199")
    expect(page.locator("#journal pre")).to_be_visible()
    hand.complete([attempt])


def ticks_stay_with_their_ids(client, page):
    old = [client.map("test.echo", [1], name=f"Old {n}").fanout_id for n in range(3)]
    page.goto("/admin/fanouts/")
    box = page.locator(f"[value={old[1]}]")
    box.check()
    box.focus()
    client.map("test.echo", [1], name="Newcomer")
    expect(page.locator("tbody tr").first).to_contain_text("Newcomer")
    expect(box).to_be_focused()
    assert page.evaluate(TICKED) == [old[1]]

    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("form.c-form")).to_contain_text("Old 1")
    client.map("test.echo", [1], name="Latecomer")
    page.evaluate("history.back()")
    expect(page.locator("tbody tr").first).to_contain_text("Latecomer")
    expect(box).to_be_checked()
    assert page.evaluate(TICKED) == [old[1]]
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Yes, cancel").click()
    expect(page.get_by_role("status")).to_have_text("Old 1 in acme/prod: Cancelled.")
    assert page.evaluate(TICKED) == []
    assert [client.status(each).status for each in old] == ["pending", "cancelled", "pending"]


def a_double_click_makes_one_key_and_shows_it(page):
    page.goto("/admin/act/create-key/?id=acme/prod")
    twice = "button => { button.click(); setTimeout(() => button.click()) }"
    page.get_by_role("button", name="Yes, create key").evaluate(twice)
    expect(page.locator("#secret")).to_contain_text("key_")
    assert ApiKey.all_tenants.count() == 1


def typing_goes_on_and_a_lost_session_is_announced(client, page):
    fanout = client.map("test.echo", [1]).fanout_id
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"/admin/go/{fanout}")
    expect(page.get_by_role("search").get_by_role("searchbox")).to_be_in_viewport(ratio=1)
    field = page.get_by_label("Find a label")
    field.press_sequentially("half a")
    client.pause(fanout)
    expect(page.locator("#why")).to_contain_text("paused")
    page.keyboard.type(" word")
    expect(field).to_have_value("half a word")

    Session.objects.all().delete()
    with_htmx = "htmx.ajax('GET', '/admin/charts/', '#why')"
    page.evaluate(with_htmx)
    expect(page.locator("#logged-out")).to_be_in_viewport()
    expect(page.locator("[type=password]")).to_have_count(0)
    expect(field).to_have_value("half a word")
