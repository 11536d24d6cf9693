from datetime import UTC, datetime, timedelta

import pytest

from fanout_apps.executions import stages
from fanout_apps.fanouts.catalog import publish
from fanout_apps.schedules import firing, operations
from fanout_apps.schedules.models import Schedule
from fanout_platform.sdk.capabilities import declared
from tests.support.by_hand import tasks


class Clock:
    """The time that schedules see. Whenever it is moved, they are fired as a supervisor would."""

    now = datetime(2031, 1, 1, 12, tzinfo=UTC)

    def advance(self, **span):
        self.now += timedelta(**span)
        firing.fire_due(list(Schedule.all_tenants.values_list("id", flat=True)))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (firing, operations):
        monkeypatch.setattr(module, "database_time", lambda: clock.now)
    return clock


@pytest.fixture
def create(client, catalog):
    """Makes a schedule, by default one that dispatches two tasks every hour."""
    publish([each for each in declared if each.name == stages.STAGES_DRIVER])

    def create(name="job", cron="0 * * * *", by=client, **options):
        body = {} if "execution" in options else {"dispatch": {"tasks": tasks(2)}}
        return by.schedules.create(name, cron=cron, **body | options)

    return create
