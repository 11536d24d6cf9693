"""The example page, in a real browser, through its own server."""

import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.processes import free_port
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/live_page"
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_shows_a_job_live_and_answers_its_question(processes, server, api_key, browser):
    url = f"http://127.0.0.1:{(port := free_port())}"
    given = {"FANOUT_URL": server.url, "FANOUT_API_KEY": api_key, "PORT": port}
    app = processes.start(sys.executable, EXAMPLE / "app.py", **given)
    processes.worker(EXAMPLE / "proofreading.py")
    eventually(lambda: "Uvicorn running" in app.log.read_text(), timeout=60)
    page, requests, faults = browser.new_page(base_url=url), [], []
    page.on("request", lambda request: requests.append(request))
    page.on("pageerror", lambda error: faults.append(error))

    page.goto("/")
    page.get_by_label("Lines to check").fill(f"Many ___ hands\n{MARKUP}")
    page.get_by_role("button", name="Start").click()
    ended = page.locator("#ended li")
    expect(ended).to_have_text([f"Line 2: {MARKUP}"])
    expect(page.get_by_role("status")).to_have_text("running: 1 of 2")

    page.reload()
    page.get_by_label("What is missing in: Many ___ hands").fill("light")
    question = page.locator("#questions form").get_attribute("id")
    other = page.request.post("/jobs", data=[]).json()["job"]
    assert page.request.post(f"/jobs/{other}/answers/{question}", data='"no"').status == 409
    page.get_by_role("button", name="Answer").click()
    expect(ended).to_have_text([f"Line 2: {MARKUP}", "Line 1: Many light hands"])
    expect(page.get_by_role("status")).to_have_text("completed: 2 of 2")
    expect(page.locator("#questions form")).to_have_count(0)

    assert faults == []
    assert all(each.url.startswith(url) for each in requests)
    for path in ("/", f"/jobs/{page.url.partition('#')[2]}/events"):
        assert api_key not in page.request.get(path).text()
