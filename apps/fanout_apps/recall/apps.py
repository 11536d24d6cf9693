from django.apps import AppConfig


class RecallConfig(AppConfig):
    name = "fanout_apps.recall"
    label = "fanout_recall"
    verbose_name = "Recall"
