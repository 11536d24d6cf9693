from django.apps import AppConfig


class EngineConfig(AppConfig):
    name = "fanout_apps.engine"
    label = "fanout_engine"
    verbose_name = "Engine"
