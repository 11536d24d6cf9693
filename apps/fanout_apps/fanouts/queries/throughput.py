"""What bounds the pace of a capability's runs, for callers who estimate a job's time."""

from statistics import fmean

from django.db.models import Sum

from fanout_apps.fanouts.models import Capability, Worker
from fanout_apps.fanouts.transitions import token_rate
from fanout_apps.fanouts.transitions.token_ledger import BURST
from fanout_apps.tenants.models import Organization
from fanout_platform.contracts.insight import RateBound, Throughput


def throughput_of(capability: Capability, limits: Organization) -> Throughput:
    throttle, rates = capability.throttle, []
    workers = Worker.live.filter(capability_ids__contains=[capability.id])
    slots = workers.aggregate(slots=Sum("slots", default=0))["slots"]
    if throttle.rate_starts and throttle.rate_seconds:
        limit = f"{throttle.rate_starts:,} starts in {throttle.rate_seconds:,} s"
        rates.append(
            RateBound(limit=limit, starts=throttle.rate_starts, seconds=throttle.rate_seconds)
        )
    if allowance := throttle.allowance:
        history = token_rate.read(allowance).ledger.histories.get(capability.id)
        if history and history.samples:
            # An agent's samples are model calls, and one that makes several is slower than this.
            starts = allowance.tokens / fmean(each.tokens for each in history.samples)
            limit = f"{allowance.tokens:,} tokens in {allowance.seconds:,} s"
            rates.append(
                RateBound(limit=limit, starts=starts * BURST, seconds=allowance.seconds * BURST)
            )
    at_once = min(slots, throttle.concurrency or slots, limits.concurrency or slots)
    return Throughput(at_once=at_once, rates=rates)
