"""Tokens and what they cost."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Usage:
    """Token counts in Anthropic's terms: `input_tokens` leaves out cached ones. `cost_usd` is None without a price."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cost_usd: float | None = None

    @property
    def prompt_tokens(self) -> int:
        return self.input_tokens + self.cache_read_input_tokens + self.cache_creation_input_tokens

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_input_tokens=self.cache_read_input_tokens + other.cache_read_input_tokens,
            cache_creation_input_tokens=self.cache_creation_input_tokens + other.cache_creation_input_tokens,
            cost_usd=round(sum(costs), 9) if costs else None,
        )


@dataclass(frozen=True)
class Allowance:
    """What may still be spent. None is no limit."""

    tokens: int | None = None
    cost_usd: float | None = None

    @property
    def used_up(self) -> bool:
        return any(left is not None and left <= 0 for left in (self.tokens, self.cost_usd))

    def after(self, usage: Usage) -> Allowance:
        return Allowance(
            None if self.tokens is None else self.tokens - usage.total_tokens,
            None if self.cost_usd is None else round(self.cost_usd - (usage.cost_usd or 0), 9),
        )

    def split(self, ways: int) -> Allowance:
        return Allowance(self.tokens and -(-self.tokens // ways), self.cost_usd and self.cost_usd / ways)

    def within(self, other: Allowance) -> Allowance:
        return Allowance(
            min((left for left in (self.tokens, other.tokens) if left is not None), default=None),
            min((left for left in (self.cost_usd, other.cost_usd) if left is not None), default=None),
        )
