"""The names of task queues. A `place` stands for one agent file in one workspace on one host."""

import re

_PLACED = re.compile(r".*/(?:run|dlq)/([0-9a-f]{16})(?:/[0-9a-f]+)?", re.DOTALL)


def agent_queue(agent: str) -> str:
    """Shared by all the standing workers of an agent."""
    return f"timeward/{agent}"


def run_queue(agent: str, place: str, ticket: str) -> str:
    """For one run with a worker of its own, so that no other project takes its calls."""
    return f"{agent_queue(agent)}/run/{place}/{ticket}"


def host_queue(agent: str, site: str) -> str:
    """For the tools of runs that need the files of one workspace on one host."""
    return f"{agent_queue(agent)}/host/{site}"


def dead_letter_queue(agent: str, place: str | None) -> str:
    """With a place, for the runs that had a worker of their own there."""
    return f"{agent_queue(agent)}/dlq" + (f"/{place}" if place else "")


def place_of(queue: str) -> str | None:
    """None for a queue of standing workers."""
    match = _PLACED.fullmatch(queue)
    return match[1] if match else None
