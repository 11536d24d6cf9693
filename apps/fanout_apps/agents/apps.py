from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "fanout_apps.agents"
    label = "fanout_agents"
    verbose_name = "Agents"
