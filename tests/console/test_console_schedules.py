import json
import re
from datetime import timedelta
from urllib.parse import urlencode

from django.db.models.functions import Now

from fanout_apps.console.models import AuditRecord
from fanout_apps.schedules.firing import fire_due
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.accounts import Limits, create_tenant, set_limits
from fanout_platform import Client
from tests.console.world import REVIEWING, buttons, read, report, send
from tests.support.by_hand import tasks

PAGE, CREATE = "schedules/acme/prod/nightly/", "act/create-schedule/?id=acme/prod"
NIGHTLY = {"name": "nightly", "cron": "30 2 * * *", "overlap": "skip", "kind": "dispatch"}


def test_a_schedule_is_made_edited_paused_run_and_deleted(client, catalog, operator):
    assert "No schedules yet" in read(operator, "schedules/")
    form = NIGHTLY | {"body": json.dumps({"tasks": tasks(2)})}
    for mistake, words in [
        ({"cron": "61 * * * *"}, "The minute cannot be"),
        ({"timezone": "Berlin"}, "Europe/Berlin"),
        ({"name": "a b"}, "“Name”: use up to"),
        ({"body": "{"}, "not valid JSON"),
        ({"body": json.dumps({"tasks": tasks(1, "no.such")})}, "no.such"),
        ({"body": json.dumps({"tasks": tasks(101)})}, "101"),
    ]:
        alert = send(operator, CREATE, status=400, **form | mistake).partition(
            '<form class="c-card'
        )
        assert words in alert[0]
    assert "At 02:30 every day, in UTC" in send(operator, CREATE, **form)
    assert "nightly exists" in send(operator, CREATE, status=400, **form | {"cron": "* * * * *"})

    def press(label, **fields):
        return send(operator, buttons(operator, PAGE)[label], **fields)

    assert "Nothing changed" in press("Edit schedule")
    press("Edit schedule", timezone="Europe/Berlin")
    stored = client.schedules.get("nightly")
    assert (stored.cron, stored.timezone) == ("30 2 * * *", "Europe/Berlin")
    assert stored.dispatch["tasks"] == tasks(2)

    pause = buttons(operator, PAGE)["Pause schedule"]
    send(operator, pause)
    assert client.schedules.get("nightly").paused
    assert "paused already" in send(operator, pause)
    assert "Run by console:operator" in press("Run now")
    [fired] = client.list(name="nightly")
    assert f"{fired.fanout_id} is unfinished" in press("Run now", status=400)
    assert PAGE in read(operator, f"go/{fired.fanout_id}")
    press("Resume schedule")
    assert not client.schedules.get("nightly").paused
    assert "No schedules yet" in press("Delete schedule")

    done = AuditRecord.objects.filter(refused=False).order_by("id")
    verbs = ["Create", "Edit", "Edit", "Pause", "Pause", "Run", "Resume", "Delete"]
    assert [each.action.split()[0] for each in done] == verbs


def test_selected_schedules_alone_are_paused_resumed_and_deleted(client, catalog, operator):
    namesakes = Client.local(create_tenant("acme/test").name)
    for owner, name in [(client, "1"), (client, "b"), (client, "c"), (namesakes, "b")]:
        owner.schedules.create(name, cron="30 2 * * *", dispatch={"tasks": tasks(1)})
    client.schedules.pause("1")
    ticked = re.findall('data-tick name="id" value="(.*?)"', read(operator, "schedules/"))[2:]
    assert ticked == ["b in acme/prod", "1 in acme/prod"]

    def press(verb):
        address = f"act/{verb}-schedule/?{urlencode({'id': ticked}, doseq=True)}"
        assert all(each in read(operator, address) for each in ticked)
        banner = re.search(r"schedule: (\d.*?)\.", send(operator, address))[1]
        return banner, [not each.next_at for each in Schedule.all_tenants.order_by("id")]

    assert press("pause") == ("1 done, 1 unchanged", [True, True, False, False])
    assert press("resume") == ("2 done", [False] * 4)
    assert press("delete") == ("2 done", [False] * 2)
    left = Schedule.all_tenants.order_by("id").values_list("name", "tenant__name")
    assert list(left) == [("c", "acme/prod"), ("b", "acme/test")]


def test_the_pages_tell_what_became_of_each_time(client, catalog, operator):
    other = create_tenant("acme/test")
    client.schedules.create("nightly", cron="30 2 * * *", dispatch={"tasks": tasks(2)})
    namesake = client.dispatch(tasks(1), name="nightly").fanout_id

    def after_a_time(then):
        Schedule.all_tenants.update(next_at=Now() - timedelta(days=3))
        then([Schedule.all_tenants.get().id])
        return [read(operator, each) for each in ("schedules/", PAGE)]

    assert all(">overdue<" in page for page in after_a_time(list))
    listed, own = after_a_time(fire_due)
    fired = client.schedules.get("nightly").last.fanout_id
    assert (fired in listed, fired in own, namesake in own) == (True, True, False)
    assert "Earlier times were missed" in own
    for page in after_a_time(fire_due):
        assert f"{fired[:12]}</a> was unfinished" in page
    client.cancel(fired)
    set_limits("acme", Limits(width=1))
    assert all(">refused<" in page for page in after_a_time(fire_due))
    assert "No schedule matches" in read(operator, "schedules/?name=weekly")
    read(operator, f"schedules/{other.name}/nightly/", 404)


def test_a_scheduled_execution_is_listed_and_can_be_updated(client, catalog, processes, operator):
    processes.worker(REVIEWING)
    body = json.dumps({"workload": "audit", "input": report("fine")})
    send(operator, CREATE, **NIGHTLY | {"kind": "execution", "body": body})
    send(operator, buttons(operator, PAGE)["Run now"])
    execution_id = client.schedules.get("nightly").last.execution_id
    assert client.executions.get(execution_id, wait_seconds=60).status == "waiting"
    [firing] = operator.get(f"/admin/{PAGE}").context["page"].rows
    assert (firing.callers_id, firing.state) == (execution_id, "waiting")
    update = buttons(operator, f"go/{execution_id}")["Update"]
    assert "Runs at once: none → 2." in send(operator, update, max_parallel=2)
    assert client.status(execution_id).max_parallel == 2
