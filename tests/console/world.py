"""A tenant with one of everything in it, and the address of every page and action on those."""

import json
import re
from datetime import UTC, datetime, timedelta
from html import unescape
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from fanout_apps.console.models import AuditRecord
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.models import Event, Signal, Step, Throttle, Wait
from fanout_apps.fanouts.transitions.journal import AttemptKey, append_logs
from fanout_apps.telemetry import webhooks
from fanout_apps.tenants.accounts import create_key
from fanout_platform import Client
from fanout_platform.contracts.workers import Declaration
from fanout_platform.errors import LimitExceeded
from fanout_platform.observability.masking import Masker
from fanout_platform.observability.run_log import RunLog
from fanout_platform.sdk.entries import Printed
from tests.support.factories import WorkerFactory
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
    "schedules/",
    "workers/",
    "holds/",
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


def add_remote_worker(tenant, text, **options):
    """It has one capability, on hold. Gives that capability's id and its limit key."""
    schema = {"properties": {text: {"enum": [text], "title": text, "description": text}}}
    own = {"description": text, "input_schema": schema, "output_schema": schema, "limit_key": text}
    [key] = publish([Declaration(name="own.work", **own | options)], tenant=tenant)
    api_key, _ = create_key(tenant.name, "worker")
    WorkerFactory(name=text, tenant=tenant, key_id=api_key.public_id, capability_ids=[key])
    throttles = Throttle.objects.filter(capabilities=key)
    throttles.update(hold_until=datetime.now(UTC) + timedelta(hours=1))
    return key, throttles.get().key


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
    unfinished = next(client.results(stuck.fanout_id)).run_id
    asker = ids.parse_run_id(unfinished)[0]
    member = {"enum": [text], "title": text, "description": text}
    asking = {"tenant": tenant, "run_id": asker, "is_sleep": False, "name": text, "prompt": text}
    schema = json.dumps({"properties": {text: member}})
    questions = Wait.all_tenants.bulk_create(
        Wait(place=n, schema=schema, **asking) for n in range(width)
    )
    stored = {"tenant": tenant, "run_id": asker, "name": text, "value": json.dumps(text * 9)}
    Step.all_tenants.bulk_create([Step(**stored)])
    Signal.all_tenants.bulk_create([Signal(queued=True, **stored)])
    capability, hold = add_remote_worker(tenant, text)
    client.schedules.create("yearly", cron="0 0 1 1 *", dispatch={"tasks": [review(text)]})
    client.wait(client.schedules.run("yearly").fanout_id)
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
        cause=client.explain(done.fanout_id).reasons[0].cause,
        parent=parent.run_id,
        unfinished=unfinished,
        capability=f"capabilities/{capability}/",
        hold=hold,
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
        f"runs/{world.run}/part/output/?at=0",
        f"approvals/{world.approval}/proposal/?at=2",
        f"fanouts/{world.fanout}/failures/{world.cause}/",
        f"approvals/?within={world.execution}",
        f"questions/?within={world.stuck}",
        f"metrics/?tenant={world.tenant}",
        f"tenants/{world.tenant}/",
        f"schedules/{world.tenant}/yearly/",
        world.capability,
    ]


def actions(world):
    """By name: the address of each action that has a target, and a form that it accepts."""
    limits = {"width": 7, "depth": 3, "descendants": 250}
    yearly = f"yearly in {world.tenant}"
    hook = {"url": NOBODY, "events": "execution.finished"}
    return {
        name: (f"act/{name}/?{urlencode({'id': target})}", form)
        for name, target, form in [
            ("answer", world.question, {}),
            ("signal", world.unfinished, {"name": "go"}),
            ("update", world.stuck, {"priority": 5}),
            ("start-now", world.stuck, {}),
            ("dispatch", f"own.work in {world.tenant}", {}),
            ("lift-hold", world.hold, {}),
            ("create-schedule", world.tenant, {}),
            *((f"{verb}-schedule", yearly, {}) for verb in ("edit", "pause", "resume", "run")),
            ("delete-schedule", yearly, {}),
            ("pause", world.stuck, {}),
            ("resume", world.stuck, {}),
            ("cancel", world.stuck, {}),
            ("retry", world.fanout, {}),
            ("cancel-runs", world.fanout, {"run_ids": world.run}),
            ("retry-runs", world.fanout, {"run_ids": world.failed}),
            ("retry-cause", f"{world.fanout}:{world.cause}", {}),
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


def buttons(visitor, address):
    """Where each button of a page leads, by its label."""
    found = re.findall(
        r'<a class="c-button[^"]*" href="/admin/(.*?)">(.*?)<', read(visitor, address)
    )
    return {label: unescape(target) for target, label in found}


def send(visitor, address, shown=None, /, *, status=200, **edits):
    """Fill in a confirmation, or one that was `shown` earlier, and give the page that follows."""
    form = (shown or visitor.get(f"/admin/{address}")).context["form"]
    values = {each.name: each.value() for each in form if each.value() is not None} | edits
    sent = {name: str(value).replace("\n", "\r\n") for name, value in values.items()}
    response = visitor.post(f"/admin/{address}", sent, follow=True)
    assert response.status_code == status, address
    return response.text
