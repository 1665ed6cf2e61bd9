"""The files that a fork begins with, and what its model is told of them."""

from dataclasses import dataclass
from pathlib import Path

from ..core.errors import TimewardError
from .files import RunFiles, listed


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
        if self.rewind:
            left = list(files.undo(self.step, force=self.force).not_undone)
            return f"These files may be ahead of this conversation: {listed(left)}." if left else ""
        try:
            ahead = files.ahead_of(self.step)
        except TimewardError:
            return "Files in the workspace may be ahead of this conversation. Read a file before you rely on it."
        if not ahead:
            return ""
        return f"These files are ahead of this conversation, since later steps have changed them: {listed(ahead)}."
