"""What a run does when its model call fails: wait with the others, try again, or give up."""

import re
from uuid import UUID

from pydantic_ai import exceptions

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm import options
from fanout_apps.agents.llm.budgets import release
from fanout_apps.agents.llm.pacing import hold
from fanout_apps.agents.models import Meter
from fanout_apps.fanouts.models.history import MODEL_FAILED
from fanout_apps.fanouts.transitions.journal import fenced
from fanout_platform import FanoutError, Retry
from fanout_platform.data.bids import PERMANENT, was_not_billed
from fanout_platform.data.summaries import clip
from fanout_platform.observability.masking import mask

DEFAULT_HOLD_SECONDS = 5
OUTAGE_HOLD_SECONDS = 1
LONGEST_WAIT_SECONDS = 3600
NAMES_RESPONSES_API = re.compile(r"/responses\b|responses ?(api|model)", re.IGNORECASE)
# A call that is refused again and again may itself be at fault, so it then waits alone.
HOLDS_PER_CALL = 5
# Waiting does not help with these 429s. OpenAI's is for a request over a whole minute's tokens,
# and Gemini's for a model that the account's tier does not include.
TOO_LARGE = re.compile(r"\bRequest too large\b")
NO_ALLOWANCE = re.compile(r"Quota exceeded for metric: \S+ limit: 0\b")


def reaction_to(error: Exception, journal: Journal, call: UUID, model: str) -> Exception:
    """Record a failed call, and give what the run should raise: `Retry`, or a lasting error."""
    cause = clip(mask(_cause(error)))
    retry_after = min(getattr(error, "retry_after", None) or 0, LONGEST_WAIT_SECONDS)
    if was_not_billed(error):
        release(call)
    with fenced(journal.key):
        journal.event(MODEL_FAILED, {"model": model}, cause).save()
        meter, is_transient = Meter.objects.get(run=journal.key.run), _is_transient(error)
        if is_transient and isinstance(error, exceptions.ModelRateLimitError):
            wait = retry_after or DEFAULT_HOLD_SECONDS
            meter.refusals += 1
            meter.save(update_fields=["refusals"])
            if meter.refusals <= HOLDS_PER_CALL:
                hold(model, wait)
            return Retry(after=wait)
        tries_again = is_transient and meter.failures < options.retries()
        meter.failures = meter.failures + 1 if tries_again else 0
        meter.save(update_fields=["failures"])
        if not tries_again:
            return FanoutError("model_failed", f"{model}: {_advice(error, model)}{cause}")
        # The fault may lie with this one request, so the others wait only briefly.
        hold(model, retry_after or OUTAGE_HOLD_SECONDS)
        return Retry(after=retry_after or min(2 ** (meter.failures - 1), LONGEST_WAIT_SECONDS))


def _is_transient(error: Exception) -> bool:
    """Whether the same request could succeed later. A reply that could not be read counts."""
    if isinstance(error, exceptions.ModelRateLimitError):
        return not (TOO_LARGE.search(str(error)) or NO_ALLOWANCE.search(str(error)))
    if isinstance(error, PERMANENT):
        return False
    if isinstance(error, exceptions.ModelHTTPError):
        return error.status_code >= 500 or error.status_code == 408
    return True


def _cause(error: Exception) -> str:
    if isinstance(error, exceptions.AgentRunError | exceptions.UserError):
        return str(error)
    if isinstance(error, TimeoutError):
        return f"no answer within {options.timeout_seconds():g} s"
    return f"its client raised {type(error).__name__}: {error}"


def _advice(error: Exception, model: str) -> str:
    """A remedy. It goes before the provider's message, because a summary cuts off the end."""
    protocol, _, name = options.with_protocol(model).partition(":")
    if protocol == "openai-chat" and NAMES_RESPONSES_API.search(str(error)):
        return f"It needs the Responses API, so name it openai-responses:{name}. "
    if TOO_LARGE.search(str(error)):
        return (
            "The request is over the account's limit, however long it waits. "
            "Shorten it, or lower FANOUT_MODEL_MAX_TOKENS. "
        )
    if NO_ALLOWANCE.search(str(error)):
        return "The account has no quota for this model. "
    return ""
