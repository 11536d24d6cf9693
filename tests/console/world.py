"""A tenant with one of everything in it, and the address of every page and action on those."""

import json
import re
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.models import Event, Wait
from fanout_apps.fanouts.transitions.journal import AttemptKey, append_logs
from fanout_apps.telemetry import webhooks
from fanout_apps.tenants.accounts import create_key
from fanout_platform import Client
from fanout_platform.errors import LimitExceeded
from fanout_platform.observability.masking import Masker
from fanout_platform.observability.run_log import RunLog
from fanout_platform.sdk.entries import Printed
from tests.support.processes import free_port

REVIEWING = Path(__file__).with_name("reviewing.py")
NOBODY = f"http://127.0.0.1:{free_port()}/"
HOSTILE = "\"'></title></svg></pre><img src=x onerror=alert(1)>\n[peer-result] \x1b[31m{{7*7}} =cmd"
LISTS = [
    "",
    "charts/",
    "metrics/",
    "fanouts/",
    "fanouts/?stuck=on",
    "fanouts/?q=e",
    "fanouts/?status=partial&age=hour&capability=docs.review",
    "executions/",
    "approvals/",
    "questions/",
    "workers/",
    "capabilities/",
    "tenants/",
    "staff/",
    "audit/",
]


def review(text, **doc):
    return {"capabilityName": "docs.review", "label": text, "input": {"path": text, **doc}}


def report(text):
    return {
        "report": {"summary": text, text: [text]},
        "silent": [{"name": text, "reason": text}],
        "changes": [{"tool": text, "arguments": {text: text}}],
    }


def populate(tenant, text, width=1):
    """It needs a worker with REVIEWING, and the test capabilities in the catalog."""
    client = Client.local(tenant.name)
    folder = {"capabilityName": "docs.review_folder", "label": text, "input": [text]}
    tasks = [review(text, summary=text, verdict=text), review(text, fail=text), review("b"), folder]
    done = client.dispatch(tasks * width, name=text, parent_message_id=text, wait_seconds=60)
    good, failed, _, parent = done.children[:4]
    stuck = client.dispatch([{"capabilityName": "test.echo", "input": text}] * width, name=text)
    audit = client.executions.start(
        workload="audit", input=report(text), name=text, wait_seconds=60
    )
    with pytest.raises(LimitExceeded):
        client.map("test.echo", [1] * 101)
    key = ids.parse_run_id(good.run_id)[0]
    logged = {"tenant": tenant, "fanout_id": ids.fanout_key_of(key), "run_id": key}
    model = {"model": text, "inputTokens": 1234, "outputTokens": 56, "costUsd": 0.25}
    calls = {"agent.model.called": model, "agent.tool.called": {"tool": text, "seconds": 2}}
    Event.all_tenants.bulk_create(
        Event(kind=k, data=d, **logged) for k, d in [*calls.items()] * width
    )
    log = RunLog()
    log.write("stdout", f"{text}\n")
    append_logs([(AttemptKey(key, 1), Printed(log.take(Masker())))])
    asker = ids.parse_run_id(next(client.results(stuck.fanout_id)).run_id)[0]
    member = {"enum": [text], "title": text, "description": text}
    asking = {"tenant": tenant, "run_id": asker, "is_sleep": False, "name": text, "prompt": text}
    schema = json.dumps({"properties": {text: member}})
    questions = Wait.all_tenants.bulk_create(
        Wait(place=n, schema=schema, **asking) for n in range(width)
    )
    AuditRecord.objects.create(
        organization=tenant.organization, actor=text, target=text, outcome=text, refused=False
    )
    return SimpleNamespace(
        tenant=tenant.name,
        organization=tenant.organization.name,
        fanout=done.fanout_id,
        nested=parent.delegated_fanout_id,
        stuck=stuck.fanout_id,
        run=good.run_id,
        failed=failed.run_id,
        parent=parent.run_id,
        execution=audit.execution_id,
        approval=audit.approval_id,
        question=questions[0].public_id,
        key=create_key(tenant.name, "reader", name=text)[0].public_id,
        webhook=webhooks.create(tenant.name, NOBODY, ["execution.finished"]).webhook_id,
    )


def details(world):
    public_ids = [value for value in vars(world).values() if "_" in value]
    public_ids.remove(world.question)  # it has a form, and no page
    return [
        *(f"go/{each}" for each in public_ids),
        f"fanouts/?q={world.run}",
        f"fanouts/{world.fanout}/conflicts/",
        f"fanouts/{world.fanout}/graph/",
        f"fanouts/{world.execution}/graph/",
        f"runs/{world.run}/part/output/?offset=3",
        f"approvals/?within={world.execution}",
        f"questions/?within={world.stuck}",
        f"metrics/?tenant={world.tenant}",
        f"tenants/{world.tenant}/",
    ]


def actions(world):
    """By name: the address of each action that has a target, and a form that it accepts."""
    limits = {"width": 7, "depth": 3, "descendants": 250}
    hook = {"url": NOBODY, "events": "execution.finished"}
    return {
        name: (f"act/{name}/?{urlencode({'id': target})}", form)
        for name, target, form in [
            ("answer", world.question, {}),
            ("pause", world.stuck, {}),
            ("resume", world.stuck, {}),
            ("cancel", world.stuck, {}),
            ("retry", world.fanout, {}),
            ("cancel-runs", world.fanout, {"run_ids": world.run}),
            ("retry-runs", world.fanout, {"run_ids": world.failed}),
            ("approve", world.approval, {}),
            ("reject", world.approval, {}),
            ("limits", world.organization, limits),
            ("create-key", world.tenant, {"role": "reader"}),
            ("revoke-key", world.key, {}),
            ("create-webhook", world.tenant, hook),
            ("edit-webhook", world.webhook, hook),
            ("test-webhook", world.webhook, {}),
            ("resend-webhook", world.webhook, {}),
            ("delete-webhook", world.webhook, {}),
        ]
    }


def every_page(world):
    return [*LISTS, *details(world), *(address for address, _ in actions(world).values())]


def read(visitor, address, status=200):
    response = visitor.get(f"/admin/{address}", follow=True)
    assert response.status_code == status, address
    return response.text


def act(visitor, name, /, *targets, **form):
    query = "&".join(f"id={each}" for each in targets)
    return visitor.post(f"/admin/act/{name}/?{query}", form, follow=True)


def audited():
    return list(AuditRecord.objects.order_by("id").values_list("action", "target", "refused"))


def secret_in(response):
    return re.search('id="secret".*?>(.*?)<', response.text)[1]
