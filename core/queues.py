"""The names of task queues. A `place` stands for one workspace on one host."""


def agent_queue(agent: str) -> str:
    """Shared by all the standing workers of an agent."""
    return f"timeward/{agent}"


def run_queue(agent: str, ticket: str) -> str:
    """For one run with a worker of its own, so that no other project takes its calls."""
    return f"{agent_queue(agent)}/run/{ticket}"


def host_queue(agent: str, place: str) -> str:
    return f"{agent_queue(agent)}/host/{place}"


def dead_letter_queue(agent: str, place: str | None) -> str:
    """With a place, for the runs that had a worker of their own there."""
    return f"{agent_queue(agent)}/dlq" + (f"/{place}" if place else "")


def is_standing(queue: str, agent: str) -> bool:
    return queue in (agent_queue(agent), dead_letter_queue(agent, None))
