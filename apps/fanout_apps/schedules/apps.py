from django.apps import AppConfig

from fanout_apps.engine.apps import TIMERS


class SchedulesConfig(AppConfig):
    name = "fanout_apps.schedules"
    label = "fanout_schedules"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Schedules"

    def ready(self) -> None:
        from fanout_apps.fanouts.operations import bind
        from fanout_apps.schedules import operations
        from fanout_apps.schedules.timer import ScheduleTimer
        from fanout_platform.contracts import schedules

        bind(schedules.CREATE, operations.create)
        bind(schedules.LIST, operations.list_schedules)
        bind(schedules.GET, operations.get)
        bind(schedules.PAUSE, operations.pause)
        bind(schedules.RESUME, operations.resume)
        bind(schedules.RUN, operations.run)
        bind(schedules.DELETE, operations.delete)
        TIMERS.append(ScheduleTimer)
