from django.apps import AppConfig


class ExecutionsConfig(AppConfig):
    name = "fanout_apps.executions"
    label = "fanout_executions"
    verbose_name = "Executions"
