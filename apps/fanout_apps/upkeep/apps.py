from django.apps import AppConfig


class UpkeepConfig(AppConfig):
    name = "fanout_apps.upkeep"
    label = "fanout_upkeep"
    verbose_name = "Upkeep"
