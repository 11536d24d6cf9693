"""What `fanout migrate` does around the migrations, for `manage.py migrate` and test runs too."""

import logging
from typing import Any

from django import db
from django.core.management import CommandError

from fanout_apps.upkeep import requirements
from fanout_platform.db import routing
from fanout_platform.db.testing import is_test_run, let_go_before_the_drop
from fanout_platform.errors import FanoutError

logger = logging.getLogger(__name__)


def before_migrating(using: str, plan: Any = (), **_: Any) -> None:
    if using != routing.alias() or routing.fault():
        return
    if is_test_run():
        _prepare_for_tests()
    elif _adds_ours(plan):
        try:
            requirements.prepare()
        except FanoutError as refusal:
            raise CommandError(f"Fanout cannot use this database. {refusal.detail}") from None


def after_migrating(using: str, plan: Any = (), **_: Any) -> None:
    if using == routing.alias() and not routing.fault() and _adds_ours(plan):
        requirements.keep_private()


def _adds_ours(plan: Any) -> bool:
    labels = routing.app_labels()
    return any(each.app_label in labels and not backwards for each, backwards in plan)


def _prepare_for_tests() -> None:
    """A test database is new, so it lacks the pgvector that was added to the real one."""
    let_go_before_the_drop(db.connections[routing.alias()])
    try:
        requirements.prepare()
    except FanoutError as refusal:
        routing.Router.without_tables.add("fanout_recall")
        logger.warning("Fanout's recall has no tables in this test database. %s", refusal.detail)
