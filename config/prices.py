"""What tokens cost: by the file's prices, else by those that genai-prices ships."""

from collections.abc import Mapping

from ..core.usage import Usage
from .schema import Price

_SELLERS = {"bedrock": "aws", "vertex": "google"}
_PROVIDERS = ("anthropic", "openai", *_SELLERS)


def split_model(model: str) -> tuple[str, str]:
    """The provider, and the model's name there."""
    provider, _, name = model.partition(":")
    return (provider.lower(), name) if provider.lower() in _PROVIDERS and name else ("anthropic", model)


def cost_of(usage: Usage, model: str, prices: Mapping[str, Price]) -> float | None:
    provider, name = split_model(model)
    if price := prices.get(model) or prices.get(name):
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
    try:
        return float(genai_prices.calc_price(tokens, name, provider_id=_SELLERS.get(provider)).total_price)
    except LookupError:
        return None


def has_price(model: str, prices: Mapping[str, Price]) -> bool:
    return cost_of(Usage(1, 1), model, prices) is not None
