"""Making, reading and controlling schedules."""

from collections.abc import Sequence
from typing import Any

from django.dispatch import Signal

from fanout_apps.fanouts.dispatch import holder_of
from fanout_apps.fanouts.models import Fanout
from fanout_apps.fanouts.queries.status import shown_status
from fanout_apps.fanouts.statements import database_time
from fanout_apps.schedules import firing
from fanout_apps.schedules.models import Schedule
from fanout_apps.tenants.callers import Caller
from fanout_platform.contracts import schedules as contract
from fanout_platform.contracts.schedules import Firing, ScheduleRequest, unknown_schedule
from fanout_platform.data import payloads
from fanout_platform.data.cron import Cron
from fanout_platform.db.transactions import Lock, locked

# Sent inside the transaction of each change, with `caller`, `schedule`, `action` and `outcome`.
changed = Signal()


def create(caller: Caller, request: contract.CreateScheduleRequest) -> contract.Schedule:
    """Replacing neither resumes a schedule nor loses a time, so a deploy can always do it."""
    cron = Cron(request.cron, request.timezone)
    schedule = Schedule(
        tenant_id=caller.tenant_id,
        **request.model_dump(include={"name", "cron", "timezone", "overlap"}),
        kind=request.kind,
        body=request.stored_body(),
        saved_by=caller.actor,
    )
    with request.naming_the_body():
        firing.admit(schedule)
    with locked((Lock.SCHEDULES, caller.tenant_id)):
        old = Schedule.objects.select_for_update().filter(name=request.name).first()
        schedule.saved_at = database_time()
        schedule.next_at = cron.after(schedule.saved_at)
        if old is None:
            contract.check_room(Schedule.objects.count())
        else:
            schedule.id, schedule.last_firing = old.id, old.last_firing
            schedule.last_started_id = old.last_started_id
            if old.next_at is None or (old.cron, old.timezone) == (request.cron, request.timezone):
                schedule.next_at = old.next_at
        schedule.save()
        terms = f"{request.cron} in {request.timezone}, overlap {request.overlap}"
        _announce(caller, schedule, "Replace" if old else "Create", terms)
    return _shown(schedule)


def list_schedules(caller: Caller, request: contract.ListSchedulesRequest) -> contract.ScheduleList:
    schedules = list(Schedule.objects.defer("body").order_by("name"))
    return contract.ScheduleList(
        schedules=[contract.Schedule(**each) for each in described(schedules)]
    )


def get(caller: Caller, request: ScheduleRequest) -> contract.WholeSchedule:
    if not (schedule := Schedule.objects.filter(name=request.name).first()):
        raise unknown_schedule(request.name)
    [fields] = described([schedule])
    return contract.WholeSchedule(**fields, **{schedule.kind: payloads.loads(schedule.body)})


def pause(caller: Caller, request: ScheduleRequest) -> contract.Schedule:
    with locked():
        if (schedule := _lock(request.name)).next_at:
            schedule.next_at = None
            schedule.save(update_fields=["next_at"])
            _announce(caller, schedule, "Pause", "paused")
    return _shown(schedule)


def resume(caller: Caller, request: ScheduleRequest) -> contract.Schedule:
    with locked():
        if not (schedule := _lock(request.name)).next_at:
            schedule.next_at = Cron(schedule.cron, schedule.timezone).after(database_time())
            schedule.save(update_fields=["next_at"])
            _announce(caller, schedule, "Resume", "resumed")
    return _shown(schedule)


def run(caller: Caller, request: contract.RunScheduleRequest) -> Firing:
    with locked():
        schedule = _lock(request.name)
        if not (started := holder_of(request.idempotency_key)):
            started = firing.fire_now(schedule, caller.actor, request.idempotency_key)
            _announce(caller, schedule, "Run", f"started {started.callers_id}")
        elif started.dispatched_by != schedule.caller.actor:
            raise firing.key_is_taken(request.idempotency_key)
    reply = Firing(outcome="started", at=started.created_at, status=shown_status(started))
    return reply.naming(started.callers_id)


def delete(caller: Caller, request: ScheduleRequest) -> contract.DeletedSchedule:
    with locked():
        schedule = _lock(request.name)
        _announce(caller, schedule, "Delete", "deleted")
        schedule.delete()
    return contract.DeletedSchedule(name=request.name)


def _lock(name: str) -> Schedule:
    """It waits for a firing that is under way, so none starts once the change has been answered."""
    if schedule := Schedule.objects.select_for_update().filter(name=name).first():
        return schedule
    raise unknown_schedule(name)


def _announce(caller: Caller, schedule: Schedule, action: str, outcome: str) -> None:
    changed.send(Schedule, caller=caller, schedule=schedule, action=action, outcome=outcome)


def _shown(schedule: Schedule) -> contract.Schedule:
    return contract.Schedule(**described([schedule])[0])


def described(schedules: Sequence[Schedule]) -> list[dict[str, Any]]:
    keys = [key for each in schedules if (key := each.last_started_id)]
    started = Fanout.all_tenants.in_bulk(keys)
    return [
        {
            "name": each.name,
            "cron": each.cron,
            "meaning": Cron(each.cron, each.timezone).meaning,
            "timezone": each.timezone,
            "overlap": each.overlap,
            "paused": each.next_at is None,
            "next_at": each.next_at,
            "last": _last(each, started.get(each.last_started_id)),
            "saved_by": each.saved_by,
            "saved_at": each.saved_at,
        }
        for each in schedules
    ]


def _last(schedule: Schedule, started: Fanout | None) -> Firing | None:
    if schedule.last_firing is None:
        return None
    last = Firing.model_validate(payloads.loads(schedule.last_firing))
    if started and last.outcome == "started":
        last.status = shown_status(started)
    return last
