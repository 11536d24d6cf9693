from django.apps import AppConfig


class RecallConfig(AppConfig):
    name = "fanout_apps.recall"
    label = "fanout_recall"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Recall"

    def ready(self) -> None:
        from fanout_apps.fanouts.operations import bind
        from fanout_apps.recall.recording import record
        from fanout_apps.recall.searching import recall
        from fanout_platform.contracts.memory import RECALL, RECORD

        bind(RECALL, recall)
        bind(RECORD, record)
