"""On a server with no login, a signed payload can be copied and sent again. A claim makes each good for one use."""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from temporalio.client import Client
from temporalio.service import RPCError

from ..config.home import private_folder
from ..core.digest import digest
from ..core.errors import ToolError
from ..core.protocol import REJECTIONS

_OLDEST_INPUT_MS = 86_400_000
"""An execution that starts later than this after its input was issued is a copy. So no claim is needed for ever."""
_PRUNE_EVERY_S = 3600

_pruned_at: dict[Path, float] = {}


class CopyError(ToolError):
    """This request has been served before."""

    failure = "denied"

    def __init__(self) -> None:
        super().__init__(f"It did not run: {REJECTIONS['copy']}.")


class Claims:
    """The claims of one home folder: a link for each execution, and a file that lists its writes."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = private_folder(home, "claims")

    def claim_execution(self, nonce: str, execution_id: str, *, age_ms: int) -> None:
        """Raises `CopyError` unless this is the one execution with this input."""
        link = private_folder(self._home, "claims") / digest(nonce)
        if age_ms <= _OLDEST_INPUT_MS:
            with suppress(FileExistsError):
                link.symlink_to(execution_id)
        if not link.is_symlink() or str(link.readlink()) != execution_id:
            raise CopyError

    def claim_write(self, execution_id: str, number: int) -> None:
        """Raises `CopyError` unless this activity has never begun before."""
        if not self._folder.is_dir():
            private_folder(self._home, "claims")
        with (self._folder / digest(execution_id)).open("a+") as used:
            used.seek(0)
            if str(number) in used.read().split():
                raise CopyError
            used.write(f"{number}\n")

    async def keep_pruned(self, client: Client, retention_ms: int) -> None:
        """Remove the claims of executions that the server has dropped, now and then every hour."""
        while True:
            if time.time() - _pruned_at.get(self._folder, 0) >= _PRUNE_EVERY_S:
                with suppress(OSError, RPCError):
                    await self.prune(client, retention_ms)
                _pruned_at[self._folder] = time.time()
            await asyncio.sleep(_PRUNE_EVERY_S)

    async def prune(self, client: Client, retention_ms: int) -> None:
        before = time.time() - max(retention_ms, _OLDEST_INPUT_MS) / 1000
        links, files = await asyncio.to_thread(self._older_than, before)
        for link, execution_id in links.items():
            writes = self._folder / digest(execution_id)
            if (await client.count_workflows(f"RunId = '{execution_id}'")).count:
                files.discard(writes)
            else:
                link.unlink(missing_ok=True)
                writes.unlink(missing_ok=True)
        for orphan in files:
            orphan.unlink(missing_ok=True)

    def _older_than(self, before: float) -> tuple[dict[Path, str], set[Path]]:
        """The old links with their executions, and the old files of writes."""
        links: dict[Path, str] = {}
        files: set[Path] = set()
        for entry in os.scandir(self._folder):
            # The folder may be in other use, so a name that is not a digest is left alone.
            with suppress(OSError, ValueError):
                if UUID(entry.name).hex != entry.name or entry.stat(follow_symlinks=False).st_mtime > before:
                    continue
                if entry.is_symlink():
                    links[Path(entry)] = str(UUID(os.readlink(entry)))
                else:
                    files.add(Path(entry))
        return links, files
