"""The images and PDFs that a user gives with a task: reading them, and refusing those that could not be shown."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import cast

from temporalio.common import RawValue

from ..activities.media import MOST_FILE_BYTES, MediaError, show_file
from ..config.definition import Definition
from ..config.endpoints import takes_of
from ..core.digest import digest
from ..core.errors import TimewardError
from ..core.media import MOST_MEDIA_BYTES, MOST_PAGES, media_bytes, medium_of
from ..core.messages import tokens
from ..core.outcome import Json
from ..core.protocol import Parcel
from ..core.terminal import encodable
from ..workflows.payloads import pages_of

Attachment = str | PathLike[str] | bytes
"""The path of an image or a PDF, or its content."""
_MOST_FILES = 15
"""Fewer than one request holds, so that tools can still show the model something."""


@dataclass(frozen=True)
class Attachments:
    """Attachments on their way into a run: what its input says of them, and the signals that follow that."""

    parcel: Parcel | None = None
    pages: Sequence[RawValue] = ()

    @staticmethod
    def of(blocks: Sequence[Json]) -> Attachments:
        if not blocks:
            return Attachments()
        address = digest(blocks, length=16)
        pages = pages_of(json.dumps(blocks).encode(), address)
        return Attachments(Parcel(address, len(pages)), pages)


def read_attachments(given: Sequence[Attachment] | None, agent: Definition | None) -> Attachments:
    """Raises `TimewardError` for one that is past a limit, or that one of the agent's models cannot take."""
    if given is None:
        return Attachments()
    if not isinstance(cast(object, given), list | tuple):
        raise TimewardError(f"attachments must be a list of paths or bytes, not a {type(given).__name__}")
    if len(given) > _MOST_FILES:
        raise TimewardError(f"there are {len(given)} attachments, over the limit of {_MOST_FILES}; give fewer")
    blocks: list[Json] = []
    for number, attachment in enumerate(given, 1):
        label = f"attachment {number}" if isinstance(attachment, bytes) else str(attachment)
        blocks.append(_read(attachment, label, room=MOST_MEDIA_BYTES // len(given)))
        if agent:
            _check_models(agent, blocks, label)
    if sum(block.get("pages", 0) for block in blocks) > MOST_PAGES:
        raise TimewardError(f"the attachments are over the limit of {MOST_PAGES} pages; let `read_file` read them")
    if media_bytes(blocks) > MOST_MEDIA_BYTES:
        raise TimewardError("the attachments are over the limit of 7.5 MB; let `read_file` read them")
    return Attachments.of(blocks)


def _read(attachment: object, label: str, *, room: int) -> Json:
    """An image is scaled to its share of the room. A PDF is whole."""
    if isinstance(attachment, bytes):
        data = attachment
        name = "attachment.pdf"
    elif isinstance(attachment, str | PathLike):
        path = Path(cast(str, attachment)).expanduser()
        data = _content_of(path)
        name = encodable(path.name)
    else:
        raise TimewardError(f"an attachment must be a path or bytes, not a {type(attachment).__name__}")
    try:
        if not data.startswith(b"%PDF-"):
            return show_file(data, name=name, room=room).block
        if len(data) * 4 > MOST_MEDIA_BYTES * 3:
            raise MediaError("is over the limit of 7.5 MB; let `read_file` read it")
        shown = show_file(data, name=name, room=2 * MOST_MEDIA_BYTES, most_pages=MOST_PAGES)
        if shown.next_page:
            raise MediaError(f"is over the limit of {MOST_PAGES} pages; let `read_file` read it")
    except MediaError as error:
        raise TimewardError(f"{label} {error}") from None
    return shown.block


def _content_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MOST_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise TimewardError(f"cannot attach {path}: {getattr(error, 'strerror', None) or error}") from None


def _check_models(agent: Definition, blocks: list[Json], label: str) -> None:
    """Check the latest of the attachments so far against every model, since any may come to be in charge."""
    manifest = agent.manifest
    medium = medium_of(blocks[-1])
    for model in manifest.models:
        if medium not in takes_of(manifest.spec_of(model), agent):
            remedy = f"if it does, write the model as {{name: {model}, takes: [images, pdfs]}}"
            raise TimewardError(f"cannot attach {label}: {model} takes no {medium.replace('pdfs', 'PDFs')}; {remedy}")
        if tokens(blocks) > (limit := manifest.context_tokens_of(model)):
            problem = f"the attachments come to about {tokens(blocks):,} tokens, and {model} has room for {limit:,}"
            raise TimewardError(f"cannot attach {label}: {problem}; raise context_tokens, or let `read_file` read it")
