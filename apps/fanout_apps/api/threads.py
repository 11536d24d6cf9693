"""The threads on which the event loop has its queries made."""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from django.conf import settings

T = TypeVar("T")


@cache
def threads() -> ThreadPoolExecutor:
    """As many threads as connections, so that a crowd queues here and not at the pool."""
    database: Any = settings.DATABASES["default"]
    return ThreadPoolExecutor(database["OPTIONS"]["pool"]["max_size"], "database")


os.register_at_fork(after_in_child=threads.cache_clear)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    context = contextvars.copy_context()
    return await asyncio.wrap_future(threads().submit(context.run, function, *arguments))
