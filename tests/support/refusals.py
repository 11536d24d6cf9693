from contextlib import contextmanager

import pytest

from fanout_platform import FanoutError


@contextmanager
def refused(code, *phrases):
    """Expects a refusal with this code, whose detail says each of the phrases."""
    with pytest.raises(FanoutError) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    for phrase in phrases:
        assert phrase in caught.value.detail
