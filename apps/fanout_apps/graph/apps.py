from django.apps import AppConfig


class GraphConfig(AppConfig):
    name = "fanout_apps.graph"
    label = "fanout_graph"
    verbose_name = "Graph"
