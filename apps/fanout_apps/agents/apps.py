from typing import Any

from django.apps import AppConfig

from fanout_apps.engine.apps import APPS_WRITERS, BUILT_IN_CAPABILITIES


def reserve_or_release(asked: list[Any]) -> list[Any]:
    from fanout_apps.agents.llm import reservations  # few processes need it

    return reservations.reserve_or_release(asked)


class AgentsConfig(AppConfig):
    name = "fanout_apps.agents"
    label = "fanout_agents"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Agents"

    def ready(self) -> None:
        from fanout_platform.sdk.entries import Release, Reserve

        BUILT_IN_CAPABILITIES.append("fanout_apps.agents.builtins")
        APPS_WRITERS[Reserve] = APPS_WRITERS[Release] = reserve_or_release
