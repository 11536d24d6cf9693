"""Each key's rate of requests, counted in this process's memory so that it costs no query."""

import threading
import time

from django.conf import settings

from fanout_platform.errors import FanoutError

BURST_SECONDS = 5  # a key that has been quiet may send this long's worth at once

_lock = threading.Lock()
_paid_until: dict[str, float] = {}  # by key: when its requests so far will have been paid for


def count_request(key_id: str, own_rate: int | None) -> None:
    if not (rate := own_rate or settings.FANOUT_KEY_RATE):
        return
    with _lock:
        now = time.monotonic()
        paid_until = max(_paid_until.get(key_id, now), now) + 1 / rate
        if (early := paid_until - now - max(BURST_SECONDS, 2 / rate)) <= 0:
            _paid_until[key_id] = paid_until
            return
    refusal = FanoutError(
        "rate_limited",
        f"This key may send {rate:g} requests a second. Wait as Retry-After says, or have an "
        "operator make a faster one: fanout keys create ORG/WORKSPACE --role ROLE --rate N",
        429,
    )
    refusal.retry_after = early
    raise refusal
