"""Payload codecs: signatures for the embedded server, which has no login, and encryption for a shared one.

Both bind a payload to its workflow. One that fails is read as the JSON string "unverified", which no reader accepts.
"""

import copy
import hashlib
import hmac
import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from ..config.home import private_folder
from ..core.errors import TimewardError
from ..core.signals import UNVERIFIED

KEY_VARIABLE = "TIMEWARD_ENCRYPTION_KEY"
_FOR = "timeward-for"
_SIGNATURE = "timeward-signature"
_KEY_ID = "timeward-key"
_ENCRYPTED = b"binary/encrypted"
_SHORTEST_KEY = 32
_NONCE_BYTES = 12
_FIRED_AT = re.compile(rb"-\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
"""What a schedule adds to the ID that its input was sealed for."""


class _BoundCodec(PayloadCodec, WithSerializationContext):
    _workflow = b""

    def with_context(self, context: SerializationContext) -> Self:
        bound = copy.copy(self)
        bound._workflow = (getattr(context, "workflow_id", None) or "").encode()
        return bound

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self.seal(payload, self._workflow) for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._opened(payload) for payload in payloads]

    def _opened(self, payload: Payload) -> Payload:
        owner = payload.metadata.get(_FOR, b"")
        is_ours = not owner or self._workflow in (b"", owner) or _FIRED_AT.sub(b"", self._workflow) == owner
        opened = self.open(payload, owner) if is_ours else None
        return opened or Payload(metadata={"encoding": b"json/plain"}, data=UNVERIFIED)

    @abstractmethod
    def seal(self, payload: Payload, workflow: bytes) -> Payload: ...

    @abstractmethod
    def open(self, payload: Payload, workflow: bytes) -> Payload | None: ...


class Signer(_BoundCodec):
    """Signs each payload. The payload itself stays as it is, so the UI can show it."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def seal(self, payload: Payload, workflow: bytes) -> Payload:
        metadata = {**payload.metadata, _FOR: workflow}
        return Payload(metadata={**metadata, _SIGNATURE: self._sign(metadata, payload.data)}, data=payload.data)

    def open(self, payload: Payload, workflow: bytes) -> Payload | None:
        metadata = dict(payload.metadata)
        if not hmac.compare_digest(metadata.pop(_SIGNATURE, b""), self._sign(metadata, payload.data)):
            return None
        del metadata[_FOR]
        return Payload(metadata=metadata, data=payload.data)

    def _sign(self, metadata: dict[str, bytes], data: bytes) -> bytes:
        return hmac.digest(self._key, b"%r\n%b" % (sorted(metadata.items()), data), "sha256")[:20].hex().encode()


class Cipher(_BoundCodec):
    """Encrypts each payload with AES-256-GCM. The first key encrypts, and every key decrypts."""

    def __init__(self, keys: Sequence[str], signer: Signer | None = None, accept_plain: bool = False) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        if any(len(key) < _SHORTEST_KEY for key in keys):
            raise TimewardError(
                f"{KEY_VARIABLE}: a key is under {_SHORTEST_KEY} characters; make one with `openssl rand -hex 32`"
            )
        secrets = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._keys = {hmac.digest(secret, b"id", "sha256").hex()[:8].encode(): AESGCM(secret) for secret in secrets}
        self._signer = signer
        self.accept_plain = accept_plain

    def seal(self, payload: Payload, workflow: bytes) -> Payload:
        name, key = next(iter(self._keys.items()))
        nonce = os.urandom(_NONCE_BYTES)
        data = nonce + key.encrypt(nonce, payload.SerializeToString(), workflow)
        return Payload(metadata={"encoding": _ENCRYPTED, _KEY_ID: name, _FOR: workflow}, data=data)

    def open(self, payload: Payload, workflow: bytes) -> Payload | None:
        from cryptography.exceptions import InvalidTag

        if payload.metadata.get("encoding") != _ENCRYPTED:
            return payload if self.accept_plain else self._signer and self._signer.open(payload, workflow)
        with suppress(KeyError, ValueError, InvalidTag):
            key = self._keys[payload.metadata.get(_KEY_ID, b"")]
            data = payload.data
            return Payload.FromString(key.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], workflow))
        return None


def is_sealing(converter: DataConverter) -> bool:
    """Whether a converter refuses a payload that is neither signed nor encrypted."""
    codec = converter.payload_codec
    return isinstance(codec, Signer) or (isinstance(codec, Cipher) and not codec.accept_plain)


def data_converter(signing_home: Path | None = None, *, accept_plain: bool = False) -> DataConverter:
    """A converter that encrypts if a key is set. Otherwise it signs, given the folder that holds the signing key."""
    signer = Signer(_signing_key(signing_home)) if signing_home else None
    keys = [key.strip() for key in os.environ.get(KEY_VARIABLE, "").split(",") if key.strip()]
    if not keys:
        return DataConverter(payload_codec=signer)
    cipher = Cipher(keys, signer, accept_plain or os.environ.get("TIMEWARD_ACCEPT_PLAIN") == "1")
    return DataConverter(payload_codec=cipher, failure_converter_class=DefaultFailureConverterWithEncodedAttributes)


def _signing_key(home: Path) -> bytes:
    file = private_folder(home) / "signing-key"
    with FileLock(f"{file}.lock"):
        if not file.exists() or not file.stat().st_size:
            file.touch(0o600)
            file.chmod(0o600)
            file.write_bytes(os.urandom(32))
        return file.read_bytes()
