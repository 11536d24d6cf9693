"""Work with an id of every kind, and a valid request for any operation."""

from uuid import uuid4

import httpx2

from fanout_apps.executions import stages
from fanout_apps.fanouts import ids
from fanout_apps.fanouts.catalog import publish
from fanout_apps.fanouts.models import Approval, Run, Wait
from fanout_apps.tenants.scope import tenant_scope
from fanout_platform.client.wire import encode
from fanout_platform.contracts import jobs, schedules
from fanout_platform.contracts.control import UPDATE
from fanout_platform.contracts.memory import GRAPH
from fanout_platform.contracts.signals import SIGNAL
from fanout_platform.sdk.capabilities import declared
from tests.api.calls import tasks

CALLERS_OWN_REFERENCES = {"parent_message_id", "origin_id"}
# What an operation cannot do without, other than ids.
NEEDED = {
    "tasks": [],
    "stages": [{"tasks": []}],
    "decision": "approve",
    "query": "what",
    "origin_type": "external",
    "origin_id": "1",
    "summary": "done",
}
SCHEDULE = {"name": "yearly", "cron": "0 0 1 1 *", "dispatch": {"tasks": []}}
GRAPH_TEMPLATES = {"fanout_id": "touched", "run_id": "lineage"}


def id_fields(operation):
    fields = operation.request.model_fields.keys() - CALLERS_OWN_REFERENCES
    return sorted(name for name in fields if name.endswith(("_id", "_ids")) or name == "within")


def make_work(client):
    """One id of each kind, by the name of the field that takes it."""
    publish([each for each in declared if each.name == stages.STAGES_DRIVER])
    fanout_id = client.dispatch(tasks(1, 2)).fanout_id
    run_id = next(client.results(fanout_id)).run_id
    run = Run.all_tenants.get(id=ids.parse_run_id(run_id)[0])
    with tenant_scope(run.tenant_id):
        approval = Approval.objects.create(
            uuid=uuid4(), run=run, root_id=run.fanout_id, before_start=False, proposal="{}"
        )
        question = Wait.objects.create(run=run, is_sleep=False, name="answer", prompt="Well?")
    client.schedules.create(**SCHEDULE)
    return {
        "fanout_id": fanout_id,
        "within": fanout_id,
        "run_id": run_id,
        "run_ids": [run_id],
        "approval_id": approval.public_id,
        "question_id": question.public_id,
        "execution_id": client.executions.start(stages=[{"tasks": tasks(1)}]).execution_id,
    }


def send(http, headers, operation, given, **more):
    known = operation.request.model_fields
    fields = {name: value for name, value in NEEDED.items() if name in known}
    if operation in schedules.OPERATIONS:
        fields |= {name: value for name, value in SCHEDULE.items() if name in known}
    if operation is jobs.OPEN:
        fields["capability_name"] = "test.echo"
    if operation is jobs.APPEND:
        fields |= {"inputs": [], "start": 0}
    if operation is SIGNAL:
        fields["name"] = "answer"
    fields |= {name: given[name] for name in id_fields(operation)} | more
    if operation is UPDATE:
        fields["priority"] = 1
    if operation is GRAPH:  # each of its templates takes one id
        subject = next(name for name in [*more, "fanout_id"] if name in GRAPH_TEMPLATES)
        fields = {"template": GRAPH_TEMPLATES[subject], subject: fields[subject]} | more
    path, body = encode(operation, operation.request.parse(fields))
    if operation.live:  # its stream would last as long as the work
        with http.stream(operation.verb, path, headers=headers) as response:
            start = next(response.iter_bytes()) if response.is_success else response.read()
        return httpx2.Response(response.status_code, headers=response.headers, content=start)
    return http.request(operation.verb, path, content=body, headers=headers)
