from django.apps import AppConfig

from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES


class TasksConfig(AppConfig):
    name = "fanout_apps.tasks"
    label = "fanout_tasks"
    verbose_name = "Django's tasks"

    def ready(self) -> None:
        BUILT_IN_CAPABILITIES.append("fanout_apps.tasks.builtins")
