"""A harness's schedules, which have the same methods as a client's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Unpack

from fanout_platform.contracts import schedules as contract
from fanout_platform.contracts.fanouts import DispatchRequest
from fanout_platform.contracts.schedules import CreateScheduleRequest, Firing
from fanout_platform.data import payloads
from fanout_platform.data.cron import Cron
from fanout_platform.errors import FanoutError
from fanout_platform.sdk.signatures import ScheduleOptions
from fanout_platform.testing.clock import Clock
from fanout_platform.testing.records import Fanout


@dataclass(eq=False)
class Schedule:
    request: CreateScheduleRequest
    cron: Cron
    body: str
    saved_at: datetime
    next_at: datetime | None
    last: Firing | None = None
    started: list[Fanout] = field(default_factory=list)  # the last, and any that may be unfinished


class Schedules:
    def __init__(
        self,
        clock: Clock,
        admit: Callable[[DispatchRequest], None],
        dispatch: Callable[[list[Any], dict[str, Any]], Fanout],
    ) -> None:
        self._clock, self._admit, self._dispatch = clock, admit, dispatch
        self._by_name: dict[str, Schedule] = {}

    def create(self, name: str, **fields: Unpack[ScheduleOptions]) -> contract.Schedule:
        request = CreateScheduleRequest.parse(
            CreateScheduleRequest.without_nulls({"name": name, **fields})
        )
        cron, now = Cron(request.cron, request.timezone), self._clock.now
        if request.dispatch is None:
            raise FanoutError("invalid_request", "execution: a harness runs only dispatches.")
        with request.naming_the_body():
            self._admit(request.dispatch)
        schedule = Schedule(request, cron, request.stored_body(), now, cron.after(now))
        if old := self._by_name.get(name):
            schedule.last, schedule.started = old.last, old.started
            if old.next_at is None or (old.cron.line, old.cron.zone) == (cron.line, cron.zone):
                schedule.next_at = old.next_at
        else:
            contract.check_room(len(self._by_name))
        self._by_name[name] = schedule
        return self.get(name)

    def list(self) -> contract.ScheduleList:
        return contract.ScheduleList(schedules=[self.get(name) for name in sorted(self._by_name)])

    def get(self, name: str) -> contract.WholeSchedule:
        schedule = self._find(name)
        if (last := schedule.last) and last.outcome == "started":
            last = last.model_copy(update={"status": schedule.started[-1].status})
        return contract.WholeSchedule(
            **schedule.request.model_dump(include={"name", "cron", "timezone", "overlap"}),
            meaning=schedule.cron.meaning,
            paused=schedule.next_at is None,
            next_at=schedule.next_at,
            last=last,
            saved_by="local",
            saved_at=schedule.saved_at,
            dispatch=payloads.loads(schedule.body),
        )

    def pause(self, name: str) -> contract.Schedule:
        self._find(name).next_at = None
        return self.get(name)

    def resume(self, name: str) -> contract.Schedule:
        schedule = self._find(name)
        schedule.next_at = schedule.next_at or schedule.cron.after(self._clock.now)
        return self.get(name)

    def run(self, name: str) -> Firing:
        """Its work starts with the next `advance`, even one of 0 seconds."""
        schedule = self._find(name)
        started = self._start(schedule)
        schedule.last = Firing(outcome="started", at=self._clock.now, fanout_id=started.fanout_id)
        return schedule.last.model_copy(update={"status": started.status})

    def delete(self, name: str) -> contract.DeletedSchedule:
        self._find(name)
        del self._by_name[name]
        return contract.DeletedSchedule(name=name)

    @contextmanager
    def firing(self) -> Iterator[None]:
        """Schedules fire only in this block, or a clock that skips ahead would never stop."""
        for schedule in self._by_name.values():
            self._set_alarm(schedule)
        try:
            yield
        finally:
            for schedule in self._by_name.values():
                self._clock.clear_alarm(schedule)

    def _find(self, name: str) -> Schedule:
        if name not in self._by_name:
            raise contract.unknown_schedule(name)
        return self._by_name[name]

    def _set_alarm(self, schedule: Schedule) -> None:
        if due := schedule.next_at:
            self._clock.set_alarm(schedule, due, partial(self._fire, schedule, due))

    def _fire(self, schedule: Schedule, due: datetime) -> None:
        schedule.last = firing = Firing.due(schedule.cron, due, self._clock.now)
        schedule.next_at = schedule.cron.after(self._clock.now)
        self._set_alarm(schedule)
        try:
            firing.naming(self._start(schedule).fanout_id)
        except FanoutError as refusal:
            firing.prevented_by(refusal)

    def _start(self, schedule: Schedule) -> Fanout:
        unfinished = [root for root in schedule.started if root.has_work_left()]
        if unfinished and schedule.request.overlap == "skip":
            raise contract.still_running(unfinished[0].fanout_id)
        options = payloads.loads(schedule.body)
        started = self._dispatch(options.pop("tasks"), options)
        if schedule.request.overlap == "cancel":
            for root in unfinished:
                root.cancel()
        schedule.started = [*unfinished, started]
        return started
