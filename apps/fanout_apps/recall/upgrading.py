"""Moving from the former default model to the present one, with nothing missed meanwhile.

The indexer embeds the old summaries again. A search reads both spaces until the old one is
superseded, which is when it has nothing that the new one lacks. Its vectors stay until they are
pruned, since processes of the former release may still search them, and add to them.
"""

import time
from pathlib import Path

from fanout_apps.recall import indexing
from fanout_apps.recall.embedding import DEFAULT, FORMER_DEFAULT, current_model
from fanout_apps.recall.models import Space
from fanout_platform.db.statements import Statements

SQL = Statements(Path(__file__).with_suffix(".sql"))
PAUSE_SECONDS = 30
MOST_OF_THE_TIME = 0.01  # a look at very large spaces is repeated less often


def carry_over() -> None:
    """Queue what only the old spaces have, and mark those that are superseded."""
    if current_model() == DEFAULT:
        for space in Space.all_tenants.filter(model=FORMER_DEFAULT):
            SQL.run(
                "carry_over",
                tenant=space.tenant_id,
                former=space.id,
                model=DEFAULT,
                consumer=indexing.CONSUMER,
                batch=indexing.BATCH,
            )


class Watch:
    """Calls `carry_over` now and then, however often it is called itself."""

    due = 0.0

    def __call__(self) -> None:
        if (started := time.monotonic()) >= self.due:
            carry_over()
            self.due = started + max(PAUSE_SECONDS, (time.monotonic() - started) / MOST_OF_THE_TIME)
