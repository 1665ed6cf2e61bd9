"""What tokens cost: by the file's prices, else by those that genai-prices ships."""

from contextlib import suppress

from ..core.models import ModelSpec
from ..core.usage import Usage
from .schema import AgentFile

_SELLERS = {"bedrock": "aws", "vertex": "google"}


def cost_of(usage: Usage, model: str, spec: ModelSpec, file: AgentFile) -> float | None:
    if price := file.agent.prices.get(model) or file.agent.prices.get(spec.name):
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        cached = usage.cache_read_input_tokens * read + usage.cache_creation_input_tokens * write
        return round((usage.input_tokens * price.input + usage.output_tokens * price.output + cached) / 1e6, 9)

    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        cache_read_tokens=usage.cache_read_input_tokens,
        cache_write_tokens=usage.cache_creation_input_tokens,
        output_tokens=usage.output_tokens,
    )
    # A reseller's price for a model differs from its maker's.
    if provider := file.providers.get(spec.provider):
        with suppress(LookupError):
            return float(genai_prices.calc_price(tokens, spec.name, provider_api_url=provider.base_url).total_price)
    with suppress(LookupError):
        return float(genai_prices.calc_price(tokens, spec.name, provider_id=_SELLERS.get(spec.provider)).total_price)
    return None


def has_price(model: str, spec: ModelSpec, file: AgentFile) -> bool:
    return cost_of(Usage(1, 1), model, spec, file) is not None
