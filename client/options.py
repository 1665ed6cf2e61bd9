"""The keyword arguments that several methods share."""

from collections.abc import Sequence
from datetime import datetime
from os import PathLike
from typing import Any, TypedDict

from ..core.events import OnEvent
from ..core.health import Confidence
from ..core.journal import StopReason
from ..core.outcome import Failure
from .attachments import Attachment


class Identity(TypedDict, total=False):
    """What a new run is known by."""

    id: str | None
    """The run's ID, by default a new one. A known ID picks that run up, or gives its result."""
    context: Any
    """JSON for the run's tools, such as who the user is. It is stored with the run, and hidden from the model."""


class StartOptions(Identity, total=False):
    """For a run that others serve."""

    attachments: Sequence[Attachment] | None
    """Images and PDFs for the model, as paths or bytes."""


class DetachOptions(Identity, total=False):
    """For a run in a process of its own."""

    attachments: Sequence[str | PathLike[str]]
    """Images and PDFs for the model, as paths."""


class StreamOptions(StartOptions, total=False):
    """For a run whose events are read."""

    deps: Any
    """Live objects for inline tools, such as a connection pool."""


class Watching(TypedDict, total=False):
    """For whatever this process sees through."""

    deps: Any
    """Live objects for inline tools, such as a connection pool."""
    on_event: OnEvent | None
    """Is called with each event. An error that it raises is logged, and the run goes on."""


class RunOptions(StartOptions, Watching, total=False):
    """For a run that this process sees through."""


class ExecOptions(Identity, Watching, total=False):
    """For one call with no model."""


class RunFilters(TypedDict, total=False):
    """Which runs to list. Each that is given must match."""

    stop_reason: StopReason | None
    """How it has ended."""
    confidence: Confidence | None
    """How well its tools did."""
    failed_tool: str | None
    """A tool that has failed in it."""
    failure: Failure | None
    """A failure class that it has met."""
    waiting: bool
    """Only those that wait for a person."""
    running: bool
    """Only those that have not ended."""
    since: datetime | None
    """Only those that were open after this."""
    until: datetime | None
    """Only those that began before this."""
    limit: int | None
    """The most to list."""


class DeadLetterFilters(TypedDict, total=False):
    """Which dead letters to list. Each that is given must match."""

    agent: str | None
    """The agent, as `NAME` or `NAME/SUB_AGENT`."""
    tool: str | None
    """The tool that has failed."""
    failure: Failure | None
    """Its failure class."""
    run: str | None
    """The run, with its sub-agents."""
    since: datetime | None
    """Only those that were filed after this."""
