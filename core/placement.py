"""Which task queues a run uses. Their names are made here, and nothing reads meaning back out of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Project:
    """A folder on a host. It tells apart two agents that set no name, and so have the same one by chance."""

    host: str
    folder: str
    """A digest of its path."""

    def is_neighbour_of(self, other: Project | None) -> bool:
        """Whether the other is another project on the same host. On another host, any folder may hold a copy."""
        return other is not None and other.host == self.host and other.folder != self.folder


@dataclass(frozen=True)
class Placement:
    """Where the workers of a run, and those of its dead letters, take their tasks from."""

    queue: str
    dead_letter_queue: str
    standing: bool = True
    """Standing workers serve it. Otherwise the command that waits for the run brings a worker of its own."""
    place: str | None = None
    """Under this key, the machine that started the run remembers its agent file."""
    project: Project | None = None


def shared_placement(agent: str, *, place: str | None = None, project: Project | None = None) -> Placement:
    """On all the standing workers of an agent."""
    return Placement(f"timeward/{agent}", f"timeward/{agent}/dlq", place=place, project=project)


def project_placement(agent: str, project: Project, *, place: str | None = None) -> Placement:
    """On the standing workers of one project."""
    queue = f"timeward/{agent}/project/{project.host}-{project.folder}"
    return Placement(queue, f"{queue}/dlq", place=place, project=project)


def own_placement(agent: str, place: str, nonce: str) -> Placement:
    """On a worker of the run's own."""
    queue = f"timeward/{agent}/run/{place}/{nonce[:12]}"
    return Placement(queue, f"timeward/{agent}/dlq/{place}", standing=False, place=place)


def host_queue(agent: str, host: str, workspace: str) -> str:
    """For the tools of runs that need the files of one workspace on one host."""
    return f"timeward/{agent}/host/{host}-{workspace}"


def revision_queue(queue: str, revision: str) -> str:
    """For those workers of a queue that have one revision of the agent's tools."""
    return f"{queue}/tools/{revision}"
