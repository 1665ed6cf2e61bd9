"""On a server with no login, a signed payload can be copied and sent again. Each one is good for one use."""

from contextlib import suppress
from pathlib import Path

from ..config.home import private_folder
from ..core.digest import digest
from ..core.protocol import Attempt, Open, Request, address_of


class Claims:
    def __init__(self, home: Path) -> None:
        self._folder = private_folder(home, "claims")

    def admit(self, request: Request, execution: str, activity: str) -> bool:
        if request.address != address_of(execution, activity):
            return False
        if isinstance(request.work, Open):
            # Its retries share an execution. A copy of a run's input starts another.
            file = self._folder / digest(request.work.ticket)
            with suppress(FileExistsError):
                file.symlink_to(execution)
            return str(file.readlink()) == execution
        if isinstance(request.work, Attempt) and request.work.fenced:
            with (self._folder / digest(execution)).open("a+") as used:
                used.seek(0)
                return activity not in used.read().split() and bool(used.write(f"{activity}\n"))
        return True
