"""Pictures of the console with real work in it. `make screenshot` runs this.

With GALLERY set to a folder, every page also goes there: empty, busy, dark and at phone width.
"""

import os
from pathlib import Path

import pytest

from fanout_apps.telemetry import webhooks
from fanout_apps.tenants.accounts import create_key
from fanout_platform.errors import LimitExceeded

HERE = Path(__file__).parent
README_PICTURE = HERE.parents[1] / "docs" / "console.png"
LISTS = [
    "",
    "metrics",
    "fanouts",
    "executions",
    "approvals",
    "schedules",
    "questions",
    "workers",
    "holds",
    "capabilities",
    "tenants",
    "audit",
]
PAGES = ["index", "install", "quickstart", "concepts", "limits", "recall", "agents", "faq"]
PROPOSAL = {
    "report": {
        "summary": "Two pages link to a guide that was removed",
        "findings": [
            {"page": "install.md", "problem": "Links to upgrade.md, which is gone."},
            {"page": "faq.md", "problem": "Links to upgrade.md twice."},
        ],
    },
    "silent": [{"name": "spelling", "reason": "budget_exceeded: it used its 8 turns"}],
    "changes": [{"tool": "redirect", "arguments": {"from": "upgrade.md", "to": "install.md"}}],
}


def reviews(**special):
    return [
        {
            "capabilityName": "docs.review",
            "label": f"{name}.md",
            "input": {"path": f"docs/{name}.md", "seconds": 0.3 + n % 4 / 3}
            | special.get(name, {}),
        }
        for n, name in enumerate(PAGES)
    ]


def gallery(page, state, paths):
    if not (folder := os.environ.get("GALLERY")):
        return
    looks = {"light": (1440, "light"), "dark": (1440, "dark"), "phone": (390, "light")}
    for look, (width, scheme) in looks.items():
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        for name, path in paths.items():
            page.goto(f"/admin/{path}")
            page.wait_for_selector("section[hx-get], [data-keep]:empty", state="detached")
            page.screenshot(path=Path(folder) / f"{state}-{look}-{name}.png", full_page=True)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, (name, look)


@pytest.mark.timeout(900)
def test_take_pictures(client, catalog, processes, page):
    lists = {name or "home": name and f"{name}/" for name in LISTS}
    gallery(page, "empty", lists)
    processes.worker(HERE / "reviewing.py")
    create_key("acme/prod", "dispatcher", name="release pipeline")

    webhooks.create("acme/prod", f"{page.server.url}/hooks", ["execution.finished"])

    refused = {"fail": "docs.example.com refused the connection"}
    tasks = reviews(limits={"crash": True}, recall=refused, faq=refused)
    partial = client.wait(
        client.dispatch(tasks, name="Review the manual", max_parallel=3).fanout_id
    )
    folders = [
        {"capabilityName": "docs.review_folder", "label": name, "input": [f"{name}/a.md", "faq.md"]}
        for name in ("guides", "reference")
    ]
    nested = client.wait(client.dispatch(folders, name="Review every folder").fanout_id)
    client.wait(client.dispatch(reviews(), name="Review release 2.4").fanout_id)
    paused = client.dispatch(reviews(), name="Nightly link check", max_parallel=1)
    client.pause(paused.fanout_id)
    unserved = client.dispatch(
        [{"capabilityName": "test.echo", "input": 1}] * 12, name="Smoke test"
    )
    audit = client.executions.start(
        workload="audit", input=PROPOSAL, name="Audit the manual", wait_seconds=30
    )
    slow = {"seconds": 110}
    client.dispatch(reviews(agents=slow, faq=slow), name="Review the changelog", wait_seconds=3)
    with pytest.raises(LimitExceeded):
        client.dispatch(reviews() * 20)

    page.set_viewport_size({"width": 1440, "height": 1000})
    page.goto("/admin/", wait_until="networkidle")
    page.screenshot(path=README_PICTURE)

    client.schedules.create("nightly", cron="30 2 * * *", dispatch={"tasks": reviews()})
    client.schedules.run("nightly")
    children = list(partial.children)
    details = {
        "partial": f"go/{partial.fanout_id}",
        "nested": f"go/{nested.fanout_id}",
        "graph": f"fanouts/{nested.fanout_id}/graph/",
        "paused": f"go/{paused.fanout_id}",
        "unserved": f"go/{unserved.fanout_id}",
        "crashed": f"go/{children[4].run_id}",
        "failed": f"go/{children[5].run_id}",
        "execution": f"go/{audit.execution_id}",
        "stages": f"fanouts/{audit.execution_id}/graph/",
        "approval": f"go/{audit.approval_id}",
        "approve": f"act/approve/?id={audit.approval_id}",
        "webhook": "act/create-webhook/?id=acme/prod",
        "tenant": "tenants/acme/prod/",
        "retry": f"act/retry/?id={partial.fanout_id}",
        "schedule": "schedules/acme/prod/nightly/",
        "capability": f"capabilities/{catalog['test.echo']}/",
        "update": f"act/update/?id={paused.fanout_id}",
        "key": "act/create-key/?id=acme/prod",
        "staff": "auth/user/",
        "member": "auth/user/add/",
    }
    gallery(page, "busy", lists | details)
