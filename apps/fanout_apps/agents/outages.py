"""What a run does when its model call fails: wait with the others, try again, or give up."""

import re
from uuid import UUID

from pydantic_ai import exceptions

from fanout_apps.agents import options
from fanout_apps.agents.budgets import release
from fanout_apps.agents.journal import MODEL_FAILED, Journal
from fanout_apps.agents.models import Meter
from fanout_apps.agents.pacing import hold
from fanout_apps.fanouts.attempts import fenced
from fanout_platform import FanoutError, Retry
from fanout_platform.summaries import clip

UNSTATED_HOLD_SECONDS = 5
OUTAGE_HOLD_SECONDS = 1
LONGEST_WAIT_SECONDS = 3600
NAMES_RESPONSES_API = re.compile(r"/responses\b|responses ?(api|model)", re.IGNORECASE)
PASSING = (
    TimeoutError,
    exceptions.ModelConnectionError,
    exceptions.ModelServerError,
    exceptions.ModelUnavailableError,
    exceptions.UnexpectedModelBehavior,
)


def reaction_to(error: Exception, journal: Journal, call: UUID, model: str) -> Exception:
    cause = clip(str(error) or f"no answer within {options.timeout_seconds():g} s")
    asked = min(getattr(error, "retry_after", None) or 0, LONGEST_WAIT_SECONDS)
    if _was_not_billed(error):
        release(call)
    with fenced(journal.key):
        journal.log(MODEL_FAILED, {"model": model}, cause)
        if isinstance(error, exceptions.ModelRateLimitError):
            wait = asked or UNSTATED_HOLD_SECONDS
            hold(model, wait)
            return Retry(after=wait)
        meter = Meter.objects.get(run=journal.key.run)
        goes_on = isinstance(error, PASSING) and meter.failures < options.retries()
        meter.failures = meter.failures + 1 if goes_on else 0
        meter.save(update_fields=["failures"])
        if not goes_on:
            return FanoutError("model_failed", f"{model}: {_advice(error, model)}{cause}")
        # The fault may lie with this one request, so the others wait only briefly.
        hold(model, asked or OUTAGE_HOLD_SECONDS)
        return Retry(after=asked or min(2 ** (meter.failures - 1), LONGEST_WAIT_SECONDS))


def _advice(error: Exception, model: str) -> str:
    """It goes before the provider's words, whose end a summary cuts off."""
    protocol, _, name = options.with_protocol(model).partition(":")
    if protocol == "openai-chat" and NAMES_RESPONSES_API.search(str(error)):
        return f"It needs the Responses API, so name it openai-responses:{name}. "
    return ""


def _was_not_billed(error: Exception) -> bool:
    """A call that was refused or never sent. Any other keeps its reservation."""
    refused = isinstance(error, exceptions.ModelHTTPError | exceptions.UserError)
    return refused or getattr(error, "phase", None) in ("pool", "connect")
