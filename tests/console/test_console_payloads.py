"""Payloads and proposals as trees that fold, and as files."""

import html
import json
import re

from fanout_apps.fanouts.models import Capability
from tests.console.world import HOSTILE, read
from tests.support.by_hand import HandWorker, run_of

REPORT = "".join(f"Line {n}:\tall is well <b>é</b>\n" for n in range(70_000))  # over 2 MB
OUTPUT = {"summary": "Written", "big": 2**70, "files": [{"content": REPORT}]}


def completed(client, output):
    client.map("test.echo", [1])
    hand = HandWorker(Capability.objects.values_list("id", flat=True))
    [attempt] = hand.claim()
    hand.complete([attempt], [output])
    return run_of(attempt).public_id


def check_download(client, page):
    """For any browser. It needs the test capabilities in the catalog."""
    page.goto(f"/admin/runs/{completed(client, OUTPUT)}/")
    for name, holds in ("Download", OUTPUT), ("Download text", REPORT):
        with page.expect_download() as started:
            page.locator("#output").get_by_role("link", name=name, exact=True).click()
        saved = started.value.path().read_text()
        assert (saved if holds is REPORT else json.loads(saved)) == holds


def test_a_large_output_is_read_copied_and_downloaded(client, catalog, page):
    from playwright.sync_api import expect

    check_download(client, page)
    output = page.locator("#output")
    expect(output).to_contain_text(str(2**70))
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    output.get_by_role("button", name="Copy text").click()
    expect(output).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == REPORT

    page.goto(f"/admin/runs/{completed(client, [REPORT[:50_000], *range(5000)])}/")
    output.get_by_role("button", name="Show all").click()
    expect(output.get_by_role("button", name="Show all")).to_have_count(0)
    assert output.locator("pre").text_content() == REPORT[:50_000]
    output.get_by_text("4,900 to 4,999").click()
    expect(output).to_contain_text("4998")

    page.context.clear_cookies()
    output.get_by_text("4,800 to 4,899").click()
    expect(page.locator("#logged-out")).to_be_visible()
    expect(output.locator("input")).to_have_count(0)


def test_every_part_of_a_payload_can_be_reached(client, catalog, operator):
    output = {"rows": [{"n": f"<{n}>", "in": [[f"({n})"]]} for n in range(300)], "end": REPORT}
    due, seen = [f"runs/{completed(client, output)}/"], []
    while due:
        seen.append(html.unescape(read(operator, due.pop())))
        due += re.findall(r'hx-get="/admin/([^"]*/part/[^"]*)', seen[-1])
    assert len(seen[0]) < len(REPORT) / 5
    whole = "".join(seen)
    assert REPORT in whole
    assert set(map(int, re.findall(r'"\((\d+)\)"', whole))) == set(range(300))


def test_odd_text_is_legible_and_a_file_is_never_a_page(client, catalog, operator):
    run = completed(client, {HOSTILE: HOSTILE, "odd": "\0\ud800\u202e😀"})
    page = read(operator, f"go/{run}")
    assert r"\u0000\ud800\u202e😀" in page
    assert "<img src=x" not in page
    file = operator.get(f"/admin/runs/{run}/part/output/?at=0&download=text")
    assert (file.text, file["Content-Type"]) == (HOSTILE, "application/octet-stream")
    for wrong in ("output/?at=9", "output/?at=0.0", "secret/"):
        read(operator, f"runs/{run}/part/{wrong}", 404)


def test_a_proposed_file_is_shown_whole_with_its_line_breaks(client, catalog, operator):
    Capability.objects.update(requires_approval=True)
    client.map("test.echo", [{"path": "a.md", "content": REPORT[:60_000]}])
    approval = client.approvals.list()[0].approval_id
    for address in (f"go/{approval}", f"act/approve/?id={approval}"):
        page = html.unescape(read(operator, address))
        assert REPORT[:60_000] in page
    file = re.search(r'href="/admin/([^"]*download=text)', page)[1]
    assert read(operator, file) == REPORT[:60_000]
