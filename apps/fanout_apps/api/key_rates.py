"""The limit on each key's requests a second, which each web process counts for itself."""

import threading
import time

from django.conf import settings

from fanout_platform.errors import FanoutError

BURST_SECONDS = 5  # a key that has been quiet may send this many seconds' requests at once

_lock = threading.Lock()
# Each request moves its key's time forward by 1 / rate seconds. A request that would move it more
# than a burst ahead of the clock is refused. This is the generic cell rate algorithm.
_paid_until: dict[str, float] = {}


def count_request(key_id: str, own_rate: float | None) -> None:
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
