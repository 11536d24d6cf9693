from django.apps import AppConfig

from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES


class ExecutionsConfig(AppConfig):
    name = "fanout_apps.executions"
    label = "fanout_executions"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Executions"

    def ready(self) -> None:
        from fanout_apps.executions import operations, start
        from fanout_apps.fanouts.operations import bind
        from fanout_platform.contracts import executions

        bind(executions.START, start.start)
        bind(executions.GET, operations.get)
        bind(executions.CANCEL, operations.cancel)
        bind(executions.RETRY, operations.retry)
        bind(executions.LIST, operations.list_executions)
        bind(executions.PREVIOUS, operations.previous)
        BUILT_IN_CAPABILITIES.append("fanout_apps.executions.stages")
