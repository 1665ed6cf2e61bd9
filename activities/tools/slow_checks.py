"""Checks that a model's or a tool's text can make take without end. They run in a supervised process."""

import re
from typing import Any

# Imported here, so that loading it does not count against a check's deadline.
import jsonschema  # noqa: F401  # pyright: ignore[reportUnusedImport]

from ...core.typed import problems_of, validator_of


def schema_problems(schema: Any, value: Any) -> str:
    return problems_of(validator_of(schema), value)


def pattern_is_found(pattern: str, texts: Any) -> bool:
    return any(re.search(pattern, text) for text in texts)


def ruling_on_script(rules: Any, script: str) -> str:
    from .shell import simple_commands

    commands, is_clear = simple_commands(script)
    return rules.judge(commands, is_clear=is_clear)


def ruling_on_command(rules: Any, words: Any) -> str:
    return rules.judge([words], is_clear=True)
