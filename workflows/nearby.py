"""News from a workflow for listeners in this same process, which spares them a round trip to the server.

Nothing comes back, so the workflow stays deterministic. A listener may hear the same news twice, and on another thread.
"""

from collections.abc import Callable, Hashable

from temporalio import workflow

listeners: dict[Hashable, Callable[[object], object]] = {}
"""A run's ID hears of its entries, tools and results. An execution's ID with an activity's hears of its cancel."""


def mention(topic: Hashable, news: object = None) -> None:
    if (listener := listeners.get(topic)) and not workflow.unsafe.is_replaying():
        listener(news)
