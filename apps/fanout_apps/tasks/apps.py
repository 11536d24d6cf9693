from django.apps import AppConfig

from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES


class TasksConfig(AppConfig):
    name = "fanout_apps.tasks"
    label = "fanout_tasks"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Django's tasks"

    def ready(self) -> None:
        BUILT_IN_CAPABILITIES.append("fanout_apps.tasks.builtins")
