from django.apps import AppConfig


class FanoutsConfig(AppConfig):
    name = "fanout_apps.fanouts"
    label = "fanout_fanouts"
    verbose_name = "Work"
