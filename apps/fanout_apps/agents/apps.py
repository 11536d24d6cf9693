from django.apps import AppConfig

from fanout_apps.engine.apps import BUILT_IN_CAPABILITIES


class AgentsConfig(AppConfig):
    name = "fanout_apps.agents"
    label = "fanout_agents"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Agents"

    def ready(self) -> None:
        BUILT_IN_CAPABILITIES.append("fanout_apps.agents.builtins")
