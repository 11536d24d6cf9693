"""Making and changing schedules: refusals, tenants, the audit log and every interface."""

import asyncio
import json
from functools import partial

from fanout_apps.console.models import AuditRecord
from fanout_apps.tenants.accounts import create_tenant
from fanout_platform import AsyncClient, Client, LimitExceeded, admin
from fanout_platform.contracts import schedules
from tests.cli.conftest import Command
from tests.support.by_hand import tasks
from tests.support.races import together
from tests.support.refusals import refused

ONE = {"tasks": tasks(1)}
MISTAKES = [
    ({"cron": "0 2 * *"}, "has 4 of the five fields"),
    ({"cron": "@daily"}, "'30 2 * * *'"),
    ({"cron": "0 25 * * *"}, "The hour cannot be '25'"),
    ({"cron": "0 2 * * * 60"}, "The second cannot be '60'"),
    ({"cron": "0 2 * * MUN"}, "The day-of-week cannot be 'MUN'"),
    ({"cron": "0 0 30 2 *"}, "a day that one of its months has"),
    ({"cron": "0 0 */31 * MON#2"}, "never fires"),
    ({"timezone": "Europe/Berlim"}, "Did you mean Europe/Berlin?"),
    ({"timezone": "localtime"}, "There is no time zone"),
    ({"timezone": ""}, "There is no time zone"),
    ({"name": "a/b"}, "name: use up to 100 letters"),
    ({"name": ".."}, "name: use up to 100 letters"),
    ({"overlap": "queue"}, "'skip', 'allow' or 'cancel'"),
    ({"dispatch": None}, "either dispatch or execution"),
    ({"dispatch": ONE, "execution": {"goal": "g"}}, "either dispatch or execution"),
    ({"dispatch": ONE | {"idempotencyKey": "k"}}, "dispatch.idempotencyKey: a schedule cannot"),
    ({"dispatch": ONE | {"startAt": "2020-01-01T00:00:00Z"}}, "give delaySeconds"),
    ({"dispatch": ONE | {"name": "other"}}, "dispatch.name"),
    ({"dispatch": ONE | {"maxParallel": 0}}, "dispatch.maxParallel"),
]


def test_a_mistake_is_named_and_changes_nothing(client, create):
    kept = create()
    for fields, cause in MISTAKES:
        for name in ("job", "new"):
            with refused("invalid_request", cause):
                create(**{"name": name} | fields)
    for code, cause, fields in [
        ("unknown_capability", "dispatch.tasks[0]", {"dispatch": {"tasks": tasks(1, "tset.echo")}}),
        ("invalid_input", "dispatch.tasks[0]", {"dispatch": {"tasks": tasks(1, "test.fail")}}),
        ("width_exceeded", "101 tasks", {"execution": {"stages": [{"tasks": tasks(101)}]}}),
        ("unknown_workload", "'none'", {"execution": {"workload": "none"}}),
        ("too_large", "1 MB", {"execution": {"workload": "w", "input": "x" * 2**20}}),
        ("not_json", "execution.input", {"execution": {"workload": "w", "input": object()}}),
    ]:
        with refused(code, cause):
            create("new", **fields)
    assert list(client.schedules.list()) == [kept]


def test_the_limit_is_exact_under_races_and_allows_replacing(client, create, monkeypatch):
    monkeypatch.setattr(schedules, "MOST_SCHEDULES", 3)

    def attempt(name):
        try:
            create(name)
        except LimitExceeded as refusal:
            return refusal.code

    codes = together(partial(attempt, name) for name in "abcdef")
    assert (codes.count("schedules_exceeded"), len(client.schedules.list())) == (3, 3)
    assert create(client.schedules.list()[0].name, "5 * * * *").cron == "5 * * * *"


def test_names_are_each_tenants_own(client, create, clock):
    other = Client.local(create_tenant("acme/other").name)
    create()
    for action in ("get", "pause", "resume", "run", "delete"):
        with refused("not_found", "no schedule 'job'"):
            getattr(other.schedules, action)("job")
    assert not other.schedules.list()
    client.schedules.run("job")
    create(by=other, overlap="cancel")
    clock.advance(hours=1)
    assert [[each.status for each in by.list()] for by in (client, other)] == [["pending"]] * 2


def test_every_interface_and_the_audit_log(client, create, clock, server, api_key, tmp_path):
    odd = {"z": "nul \0, lone \ud800", "a": 10**30}
    body = {"tasks": [{"capabilityName": "test.echo", "input": odd}]}
    (tmp_path / "body.json").write_text(json.dumps(body))
    fanout = Command(tmp_path, FANOUT_URL=server.url, FANOUT_API_KEY=api_key)
    words = ["schedules", "create", "a.b", "--cron", "30 2 * * *", "--dispatch", "body.json"]
    assert "At 02:30 every day, Asia/Tokyo time" in fanout(*words, "--timezone=Asia/Tokyo").stdout

    async def control():
        async with AsyncClient(server.url, api_key) as remote:
            assert (await remote.schedules.get("a.b")).dispatch == body | {"name": "a.b"}
            assert (await remote.schedules.pause("a.b")).paused
            assert not (await remote.schedules.resume("a.b")).paused
            await remote.schedules.create("b", cron="* * * * *", dispatch=body)
            await remote.schedules.delete("b")
            return await remote.schedules.run("a.b")

    started = asyncio.run(control()).fanout_id
    assert next(client.results(started)).input == odd
    assert f"{started} pending" in fanout("schedules", "list").stdout

    [key] = admin.list_keys("acme/prod")
    log = AuditRecord.objects.order_by("id").values_list("actor", "action", "target")
    assert list(log) == [
        (key.key_id, f"{action} schedule", f"{name} in acme/prod")
        for action, name in zip(
            ["Create", "Pause", "Resume", "Create", "Delete", "Run"],
            ["a.b", "a.b", "a.b", "b", "b", "a.b"],
            strict=True,
        )
    ]
    # It is the tenant's, so changing keys does not stop it.
    assert "saved are kept: a.b." in fanout("keys", "delete", key.key_id).stdout
    client.cancel(started)
    clock.advance(days=36500)
    assert (len(client.list()), client.schedules.get("a.b").saved_by) == (2, key.key_id)
