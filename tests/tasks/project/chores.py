"""Tasks that know nothing of Fanout, in a module that no worker is told about."""

import os
import signal
from pathlib import Path

import django
from django.contrib.auth.models import Group
from django.dispatch import receiver

if django.VERSION >= (6, 0):
    from django.tasks import signals, task
else:
    from django_tasks import signals, task

NOTES = Path(os.environ["TEST_NOTES"])


class OutOfStock(Exception):
    pass


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def note(sender, task_result, **_):
    detail = (
        task_result.return_value if task_result.status == "SUCCESSFUL" else task_result.attempts
    )
    with NOTES.open("a") as file:
        print(task_result.id, sender.__name__, task_result.status, detail, file=file)


@task
def add(a, b=0):
    return a + b


@task
async def count_groups(name):
    return await Group.objects.filter(name=name).acount()


@task
def order(item):
    raise OutOfStock(item)


@task
def unstorable():
    return float("nan")


@task(takes_context=True, queue_name="patient")
def second_time(context):
    if context.attempt == 1:
        raise OutOfStock("for now")
    return [context.task_result.id, len(context.task_result.errors)]


@task(takes_context=True)
def survive(context):
    if context.attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)  # its own worker process
    return context.attempt


def plain():
    pass
