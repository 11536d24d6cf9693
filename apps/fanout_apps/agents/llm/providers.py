"""Models by name: how each is asked, what its tokens cost, and the most that a call can cost."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cache

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from fanout_apps.agents.journal import Journal
from fanout_apps.agents.llm import options
from fanout_apps.agents.llm.budgets import limits_cost
from fanout_apps.agents.llm.schemas import fits_strict_mode, spelled_out
from fanout_apps.agents.tools.tool import Schema
from fanout_platform.data.bids import Bid, bids_for
from fanout_platform.data.pricing import Pricing, pricing_of, unknown_price
from fanout_platform.errors import FanoutError

# These accept any schema that is not marked as strict. A small local model needs to be given one.
TAKE_LOOSE_SCHEMAS = ("openai", "azure", "ollama", "vllm")


@dataclass(frozen=True)
class Provider:
    name: str
    model: Model
    pricing: Pricing | None

    def asking_for(self, schema: Schema) -> ModelRequestParameters:
        """The provider enforces the schema if it can. Otherwise the prompt describes it."""
        answer = OutputObjectDefinition(schema, name="answer")
        is_native = self.model.profile.get("supports_json_schema_output")
        if not fits_strict_mode(schema):
            answer = OutputObjectDefinition(spelled_out(schema), name="answer", strict=False)
            is_native = is_native and self.model.system in TAKE_LOOSE_SCHEMAS
        return ModelRequestParameters(
            output_mode="native" if is_native else "prompted", output_object=answer
        )

    def settings(self, max_tokens: int, *, has_tools: bool) -> ModelSettings:
        # The provider's own retries would multiply ours, and escape the budget.
        settings = ModelSettings(max_tokens=max_tokens, max_retries=0)
        # OpenAI caches by itself, and a compatible server may refuse the fields that ask for it.
        if options.asks_for_caching() and self.model.system != "openai":
            # Writing costs extra, and only an agent with tools comes back to read its history.
            settings["cache"] = {"messages": has_tools}
        return settings

    def cost(self, usage: RequestUsage) -> Decimal | None:
        return self.pricing(usage) if self.pricing else None

    def bids(self, request_bytes: int) -> list[Bid]:
        return bids_for(self.pricing, request_bytes, options.max_tokens())


async def provider_for(journal: Journal, name: str) -> Provider:
    """The named model. Under a cost budget, one whose price is unknown is refused."""
    provider = await journal.backend.in_thread(_provider, name)
    if not provider.pricing and await journal.query(limits_cost, journal):
        raise unknown_price(name)
    return provider


@cache
def _provider(name: str) -> Provider:
    try:
        model = infer_model(options.with_protocol(name))
    except (UserError, ImportError) as error:
        raise FanoutError("invalid_model", f"Cannot use the model {name!r}: {error}") from None
    if model.system.startswith("google"):
        from fanout_apps.agents.llm.gemini import without_continuation

        model = without_continuation(model)
    return Provider(name, model, pricing_of(name, model))
