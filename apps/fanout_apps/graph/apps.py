from django.apps import AppConfig


class GraphConfig(AppConfig):
    name = "fanout_apps.graph"
    label = "fanout_graph"
    default_auto_field = "django.db.models.BigAutoField"
    verbose_name = "Graph"

    def ready(self) -> None:
        from fanout_apps.fanouts.operations import bind
        from fanout_apps.graph.templates import answer
        from fanout_platform.contracts.memory import GRAPH

        bind(GRAPH, answer)
