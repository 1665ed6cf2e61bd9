"""What a fork finds that its original has done since: writes that it may repeat, and files."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import TimewardError
from ..core.terminal import listed
from .files import RunFiles

_UNKNOWN = "Files in the workspace may be ahead of this conversation. Read a file before you rely on it."


class RepeatsWritesError(TimewardError):
    """A fork was not started, since it may repeat writes and nobody has agreed to that."""

    def __init__(self, run: str, step: int, writes: list[str]) -> None:
        remedy = "pass repeat_writes=True, or --yes, to go ahead"
        super().__init__(f"{run} made writes that a fork may repeat: {listed(writes)}; {remedy}")
        self.run = run
        self.step = step
        self.writes = writes


@dataclass(frozen=True, kw_only=True)
class ForkFiles:
    """What to do about a fork's files: make a new folder of them, put them back in place, or leave them."""

    step: int
    into: Path | None = None
    rewind: bool = False
    force: bool = False

    def check(self) -> None:
        if self.into and self.rewind:
            raise TimewardError("give either a folder to fork into, or rewind; a new folder needs no rewind")
        if self.into and self.into.exists() and (not self.into.is_dir() or any(self.into.iterdir())):
            raise TimewardError(f"{self.into} is there already; name a new or empty folder")

    def prepare(self, files: RunFiles, workspace: Path) -> str:
        """Get the files ready, and return what the model is to be told."""
        if self.into:
            if self.into.is_relative_to(workspace.resolve()):
                raise TimewardError(f"{self.into} is inside the workspace that it would copy; name a folder outside")
            files.copy_into(self.into, self.step, workspace)
            return (
                f"Your workspace is now {self.into}, a copy of {workspace} as it was at this point. "
                "The copy has no .git folder, and no files that git ignores."
            )
        if not (self.rewind or files.has_snapshots):
            return _UNKNOWN if files.are_elsewhere else ""
        try:
            undo = files.undo(self.step, force=self.force, dry_run=not self.rewind)
        except TimewardError:
            if self.rewind:
                raise
            return _UNKNOWN
        left = undo.not_undone if self.rewind else (*undo.restored, *undo.removed, *undo.not_undone)
        ahead = sorted(path for path in left if not path.endswith("/") or path in undo.not_undone)
        if undo.steps_not_undone:
            return _UNKNOWN
        if not ahead:
            return ""
        return f"These files are ahead of this conversation, since later steps have changed them: {listed(ahead)}."
