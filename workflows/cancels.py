"""Tells an attempt in this same process that its workflow has cancelled it. Others learn that from a heartbeat."""

from collections.abc import Callable

from temporalio import workflow

listeners: dict[tuple[str, str], Callable[[], object]] = {}
"""By execution and activity. Each may be called on another thread."""


def mention_cancel(activity_id: str) -> None:
    """It is only a hint to ask the server soon, so the workflow stays deterministic."""
    listener = listeners.get((workflow.info().run_id, activity_id))
    if listener and not workflow.unsafe.is_replaying():
        listener()
