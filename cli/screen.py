"""The stream of progress on stderr: lines, text as it arrives, and a status line below them."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from ..core.terminal import inert

if TYPE_CHECKING:
    from rich.live import Live


class Screen:
    """Writes to stderr. On a terminal, a status line may stand below what was written last."""

    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.mid_line = False
        self._status: Live | None = None

    def line(self, text: str) -> None:
        self.end_line()
        self.write(f"{inert(text)}\n")

    def end_line(self) -> None:
        if self.mid_line:
            self.write("\n")

    def write(self, text: str) -> None:
        if not text:
            return
        self.clear_status()
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()
        self.mid_line = not text.endswith("\n")

    def show_status(self, text: str) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        with suppress(OSError):
            if not self._status:
                console = Console(stderr=True)
                self._status = Live(
                    console=console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
                )
                self._status.start()
                # A process that is killed would leave the cursor hidden.
                console.show_cursor(True)
            self._status.update(Text(text, style="dim", no_wrap=True, overflow="ellipsis"), refresh=True)

    def clear_status(self) -> None:
        if self._status:
            with suppress(OSError):
                self._status.stop()
            self._status = None
