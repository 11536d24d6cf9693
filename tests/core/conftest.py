import pytest

from fanout_apps.tenants.accounts import Limits, set_limits
from tests.support.by_hand import tasks


@pytest.fixture
def limits(tenant):
    return lambda **changes: set_limits(tenant.organization.name, Limits(**changes))


@pytest.fixture
def start(client, catalog):
    """Dispatches so many tasks, and gives the fan-out's id."""
    return lambda count, **options: client.dispatch(tasks(count), **options).fanout_id


@pytest.fixture
def finished(start, hand, limits):
    """The id of a fan-out whose children gave these outputs. An exception fails its child."""

    def finish(outputs):
        limits(width=max(len(outputs), 100))
        fanout_id = start(len(outputs))
        pairs = list(zip(hand.claim(len(outputs)), outputs, strict=True))
        good = [pair for pair in pairs if not isinstance(pair[1], Exception)]
        hand.complete([attempt for attempt, _ in good], [output for _, output in good])
        for attempt, output in pairs:
            if isinstance(output, Exception):
                hand.fail([attempt], str(output))
        return fanout_id

    return finish
