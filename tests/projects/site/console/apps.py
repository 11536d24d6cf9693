import sys

from django.apps import AppConfig, apps


class Config(AppConfig):
    name = "console"

    def ready(self):
        if apps.is_installed("django_q"):
            from django_q.signals import pre_execute

            pre_execute.connect(announce)


def announce(task, **_):
    print("The cluster runs", task["id"], file=sys.stderr, flush=True)
