"""The views that need no key."""

from functools import cache

from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.http import HttpResponse
from rest_framework.request import Request

from fanout_apps.api.openapi import document
from fanout_apps.api.views import JsonView, json_response
from fanout_apps.fanouts.statements import SQL
from fanout_platform.database import borrowed_connection
from fanout_platform.errors import Unavailable


class OpenApi(JsonView):
    def get(self, request: Request) -> HttpResponse:
        return json_response(document())


class Health(JsonView):
    def get(self, request: Request) -> HttpResponse:
        return json_response({"status": "ok"})


class Readiness(JsonView):
    def get(self, request: Request) -> HttpResponse:
        with borrowed_connection():
            SQL.run("ping")
            _check_migrated()
        return json_response({"status": "ready"})


@cache  # a success is kept and a refusal is not
def _check_migrated() -> None:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise Unavailable("not_migrated", "The database lacks migrations. Run: fanout migrate")
