"""Living in a project's test database, which is made for one run and dropped after it."""

import sys
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from fanout_platform.db.base import close_pools

# Whatever keeps a connection, or has something left to write, must let go of it at this signal.
dropping = Signal()


def is_test_run() -> bool:
    """Django's runner and pytest-django both call `setup_test_environment`, which sets this."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def in_test_case(wrapper: BaseDatabaseWrapper) -> bool:
    """Whether the transaction is a `TestCase`'s, whose rows no other connection will ever see."""
    return any(block._from_testcase for block in wrapper.atomic_blocks[:1])  # type: ignore[attr-defined]


def let_go_before_the_drop(wrapper: BaseDatabaseWrapper) -> None:
    """PostgreSQL drops no database that has connections, and Django closes only its own."""
    destroy = wrapper.creation.destroy_test_db

    def let_go_and_destroy(*arguments: Any, **named: Any) -> None:
        dropping.send(None)
        close_pools(wrapper.alias)
        destroy(*arguments, **named)

    wrapper.creation.destroy_test_db = let_go_and_destroy  # type: ignore[method-assign]
