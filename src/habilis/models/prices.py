"""Price tokens, from the list that ships with genai-prices."""

from habilis.models.providers import PROVIDERS
from habilis.transcript import Usage


def is_priced(model_name: str) -> bool:
    """Whether `cost` will know what this model's replies cost. OpenRouter bills each one."""
    return model_name.startswith("openrouter:") or cost(model_name, Usage(1, 1, 1)) is not None


def cost(model_name: str, usage: Usage) -> float | None:
    """Return US dollars for `usage` on `provider:model`, or None if no price is known.

    Some prices rise with the size of a request, so pass one reply's usage, not a sum.
    """
    if usage.billed_dollars:
        return usage.billed_dollars
    prefix, _, name = model_name.partition(":")
    if not name or prefix == "ollama":
        return None

    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
    )
    try:
        price = genai_prices.calc_price(tokens, name, provider_id=_price_list(prefix))
    except (LookupError, ValueError):  # no such model, or counts that contradict each other
        return None
    return float(price.total_price)


def _price_list(prefix: str) -> str | None:
    """Return the provider's id in genai-prices, or None to find it by the model's name."""
    if prefix == "chat":
        return None
    provider = PROVIDERS.get(prefix)
    return provider.price_list if provider and provider.price_list else prefix
