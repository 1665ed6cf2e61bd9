"""Approval by rule: patterns over the commands that a call would run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

Ruling = Literal["allow", "deny", "human"]
_WILD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Rules:
    """In a pattern, `*` is any text. One that ends in ` *` also matches the command with nothing after it."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    otherwise: Ruling = "human"

    def judge(self, commands: Sequence[Sequence[str]], *, is_clear: bool) -> Ruling:
        """The ruling on a call, from the words of each command. Unless `is_clear`, it does more than these show."""
        if any(map(self._denies, commands)):
            return "deny"
        are_allowed = all(_matches(words, self.allow) and not self._may_expand_to_denied(words) for words in commands)
        return "allow" if is_clear and commands and are_allowed else self.otherwise

    def _denies(self, words: Sequence[str]) -> bool:
        by_name = [word.rpartition("/")[2] for word in words[:1]] + list(words[1:])
        return _matches(words, self.deny) or _matches(by_name, self.deny)

    def _may_expand_to_denied(self, words: Sequence[str]) -> bool:
        """Whether a shell could make a denied word of a glob, as `push` of `pus?`."""
        denied = {word.rstrip("*") for pattern in self.deny for word in pattern.split()[1:]}
        # Bash reads more in brackets than `fnmatch` does.
        patterns = [word.partition("[")[0] + "*" if "[" in word else word for word in words]
        return any(fnmatchcase(other, word) for word in patterns if _WILD.search(word) for other in denied)


def _matches(words: Sequence[str], patterns: Sequence[str]) -> bool:
    line = " ".join(words)
    for pattern in (" ".join(pattern.split()) for pattern in patterns):
        only_stars = re.sub(r"[?\[]", r"[\g<0>]", pattern)
        if fnmatchcase(line, only_stars) or line == pattern.removesuffix(" *"):
            return True
    return False
