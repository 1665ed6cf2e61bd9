"""Which dependencies a batch takes to be down, from what its runs have found."""

from dataclasses import dataclass

from ...core.outcome import Call
from .findings import Finding, Findings

_WITNESSES = 2
"""One task that gets no answer may have itself to blame."""


@dataclass(frozen=True)
class Sample:
    """A call, with the context of the run that made it."""

    call: Call
    context: object


class Outages:
    """A dependency is down once two tasks have had no answer from it, and none has had one since."""

    def __init__(self) -> None:
        self._answered_at: dict[str, int] = {}
        self._unanswered: dict[str, dict[str, Finding]] = {}
        """By dependency and task."""
        self.answered_before: dict[str, Sample] = {}
        """By tool, a call that is known to be a fair one."""

    @property
    def down(self) -> list[str]:
        return [name for name, tasks in self._unanswered.items() if len(tasks) >= _WITNESSES]

    def learn(self, task: str, context: object, findings: Findings) -> None:
        for name, finding in findings.answered.items():
            if not self.has_answered_since(name, finding.at):
                self._answered_at[name] = finding.at
                earlier = self._unanswered.get(name, {})
                self._unanswered[name] = {other: one for other, one in earlier.items() if one.at > finding.at}
            if finding.call:
                self.answered_before[name] = Sample(finding.call, context)
        for name, finding in findings.unanswered.items():
            if not self.has_answered_since(name, finding.at):
                self._unanswered.setdefault(name, {})[task] = finding

    def forget(self, name: str) -> None:
        self._unanswered.pop(name, None)

    def has_answered_since(self, name: str, at: int) -> bool:
        return self._answered_at.get(name, 0) > at

    def may_be_the_inputs(self, name: str) -> bool:
        """Whether every task that got no answer may have asked for something slow."""
        return all(finding.may_be_its_input for finding in self._unanswered.get(name, {}).values())
