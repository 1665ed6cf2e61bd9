"""Masking secret values and URL passwords, in whole texts and in streams."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

_MASK = b"[masked]"
_URL_PASSWORD = re.compile(rb"(://[^\s/:@]{0,128}:)[^\s/]{1,256}(?=@)")
_OPEN_URL = re.compile(rb":/?\Z|://[^\s/]{0,400}\Z")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


def is_secret_name(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def spellings(secret: str) -> set[bytes]:
    """The forms in which a program is likely to print a secret."""
    raw = secret.encode(errors="surrogateescape").strip()
    lines = {line.strip() for line in raw.splitlines() if len(line.strip()) >= 16}
    escaped = quote(raw, safe=""), quote_plus(raw), json.dumps(secret.strip())[1:-1]
    return {raw, *lines, *(text.encode() for text in escaped)}


class Mask:
    """`feed` holds back the end of a stream for as long as it could be the start of a secret."""

    def __init__(self, secrets: Iterable[bytes] = ()) -> None:
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._held = b""

    def text(self, text: str) -> str:
        return self._apply(text.encode(errors="replace")).decode(errors="replace")

    def feed(self, chunk: bytes) -> bytes:
        data = self._held + chunk
        cut = self._safe_length(data)
        self._held = data[cut:]
        return self._apply(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._apply(held)

    def _apply(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, _MASK)
        return _URL_PASSWORD.sub(rb"\1" + _MASK, data) if b"://" in data else data

    def _safe_length(self, data: bytes) -> int:
        url = _OPEN_URL.search(data, max(0, len(data) - 403))
        cut = url.start() if url else len(data)
        for secret in self._secrets:
            at = data.find(secret[0], max(0, len(data) - len(secret) + 1))
            while at != -1 and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1)
            cut = cut if at == -1 else min(cut, at)
        # The cut may have landed inside a whole secret.
        for secret in self._secrets:
            at = data.find(secret, max(0, cut - len(secret) + 1), cut + len(secret) - 1)
            cut = cut if at == -1 else at
        return cut
