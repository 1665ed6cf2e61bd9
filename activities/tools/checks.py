"""Checking JSON against a schema, and output against a pattern, without ever holding up the worker's event loop."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from ...core.classify import Rule
from ...core.outcome import Json, Outcome
from ...core.typed import problems_of, validator_of
from .environment import ToolEnvironment

_SLOW_KEYWORD = re.compile(r'"(?:pattern": "|patternProperties"|uniqueItems"|unevaluated|\$\w*[rR]ef")')
"""In a schema's JSON: the keywords whose work can grow faster than the value does."""
_QUICK_WORK = 500_000
"""The most values times characters of schema that are checked in the worker itself."""


class SchemaCheck:
    """Says what is wrong with a value. Work that may be slow goes to a supervised process, under a deadline."""

    def __init__(self, schema: Json, environment: ToolEnvironment) -> None:
        spelled = json.dumps(schema)
        self._schema = schema
        self._environment = environment
        self._validator = validator_of(schema)
        self._quick_values = 0 if _SLOW_KEYWORD.search(spelled) else _QUICK_WORK // len(spelled)

    async def problems(self, value: object) -> str:
        if _has_at_most(self._quick_values, value):
            return problems_of(self._validator, value)
        outcome = await self._environment.check("schema_problems", {"schema": self._schema, "value": value})
        if outcome.killed:
            return "checking it against its schema took too long; give a shorter or simpler value"
        return outcome.text


async def by_rules(outcome: Outcome, rules: Sequence[Rule], environment: ToolEnvironment) -> Outcome:
    """Give a failed attempt the class of the first `classify` rule that matches it."""
    if outcome.failure in (None, "denied", "worker_lost", "invalid_input"):
        return outcome
    for rule in rules:
        if not rule.matches(outcome):
            continue
        if rule.output:
            arguments = {"pattern": rule.output, "texts": [outcome.tail, outcome.text]}
            if (await environment.check("pattern_is_found", arguments)).text != "true":
                continue
        return replace(outcome, failure=rule.failure)
    return outcome


def _has_at_most(count: int, value: object) -> bool:
    """Whether a JSON value is made of no more than this many values."""
    found = [value]
    for item in found:
        if len(found) > count:
            return False
        if isinstance(item, dict):
            found += cast(Json, item).values()
        elif isinstance(item, list):
            found += cast(list[Any], item)
    return True
