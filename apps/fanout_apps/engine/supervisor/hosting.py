"""django-q2 reads one Q_CLUSTER, which in an existing project describes that project's cluster."""

import logging

import django_q.worker
from django.dispatch import Signal
from django_q.conf import Conf


def ignore_the_projects_cluster() -> None:
    """Only in this process and its forks, where `async_task` still reaches that cluster."""
    Conf.DAEMONIZE_WORKERS = False  # a daemon's capabilities could start no processes
    # The project's receivers expect its own tasks, and a claim loop is none of them.
    django_q.worker.post_spawn = django_q.worker.pre_execute = Signal()
    logging.getLogger("django-q").setLevel(logging.WARNING)
