"""Masking secret values and URL passwords, in whole texts and in streams."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "[masked]"
MASK_NOTE = "[A secret was masked in this result. Do not copy a mask into a file or a command.]"
_MASK = MASK.encode()
_URL_PASSWORD = re.compile(
    rb"""(?P<before>://(?P<user>[\w.%+~-]{0,128}):)(?P<password>[^\s/"'`<>{}\[\]\\]{1,256})(?=@(?!sha\d+:))"""
)
_NO_PASSWORD = re.compile(
    rb"""
      \d{1,5}[,;|?#&()].*                  # a port, and then other text
    | \$\$?(?:[a-z_]+|(?-i:[A-Z_][A-Z0-9_]*)|\d|\(\w+\)) | %\w+% | %(?:\(\w+\))?[sv]   # a variable
    | [*x.]+ | (?:(?:my|your|the|db)[-_]?)?(?:pass(?:word|wd)?|pwd?|secret|token|key)   # an example
    """,
    re.VERBOSE | re.IGNORECASE,
)
_OPEN_URL = re.compile(rb":/?\Z|://[^\s/]{0,400}\Z")
_OPEN_URL_BYTES = 403
_SHORTEST_LINE = 8
"""Of a secret with several lines, those at least this long are masked by themselves."""


def spellings(secret: str) -> set[bytes]:
    """The forms in which a program is likely to print a secret."""
    raw = secret.encode(errors="surrogateescape").strip()
    lines = {line.strip() for line in raw.splitlines() if len(line.strip()) >= _SHORTEST_LINE}
    text = raw.decode(errors="replace")
    quoted = [json.dumps(text), json.dumps(text, ensure_ascii=False), repr(text)]
    escaped = [quote(raw, safe=""), quote_plus(raw), *(one[1:-1] for one in quoted)]
    return {raw, b"\r\n".join(raw.splitlines()), *lines, *(one.encode() for one in escaped)}


def with_mask_note(text: str) -> str:
    return f"{text}\n{MASK_NOTE}"


class Mask:
    """Replaces secrets with `MASK`, and leaves every other byte as it is."""

    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._held = b""
        self.used = False
        """Whether it has masked anything."""

    def text(self, text: str) -> str:
        return self._apply(text.encode(errors="replace")).decode(errors="replace")

    def feed(self, chunk: bytes) -> bytes:
        """Mask more of a stream. The stream's end is held back for as long as it could be the start of a secret."""
        data = self._held + chunk
        cut = self.safe_length(data)
        self._held = data[cut:]
        return self._apply(data[:cut])

    def flush(self) -> bytes:
        held = self._held
        self._held = b""
        return self._apply(held)

    def safe_length(self, data: bytes) -> int:
        """The last place at which the data can be cut without splitting a secret."""
        url = _OPEN_URL.search(data, max(0, len(data) - _OPEN_URL_BYTES))
        cut = url.start() if url else len(data)
        for secret in self._secrets:
            at = data.find(secret[0], max(0, len(data) - len(secret) + 1))
            while at != -1 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1)
            if at != -1:
                cut = min(cut, at)
        # The cut may have landed inside a whole secret.
        for secret in self._secrets:
            at = data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            if at != -1:
                cut = at
        return cut

    def _apply(self, data: bytes) -> bytes:
        masked = data
        if present := [secret for secret in self._secrets if secret in data]:
            # A mask matches too, so that a short secret is not found again inside one.
            masked = re.sub(b"|".join(map(re.escape, [*present, _MASK])), _MASK, masked)
        if b"://" in masked:
            masked = _URL_PASSWORD.sub(_without_password, masked)
        self.used = self.used or masked != data
        return masked


def _without_password(url: re.Match[bytes]) -> bytes:
    if url["password"] == url["user"] or _NO_PASSWORD.fullmatch(url["password"]):
        return url[0]
    return url["before"] + _MASK
