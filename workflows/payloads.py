"""Values in Temporal payloads.

They bypass the client's payload converter, which may be a user's own and by default sorts keys. Codecs still apply.
"""

from typing import Any

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from ..core import wire

PAGE_BYTES = 1_000_000
PAGE_SIGNAL = "page"
MEMO = "timeward"
_PAGE = "timeward-page"


class OrdinaryFailureError(ApplicationError):
    """An ending that fails its workflow or activity only so that it is red in the UI, where frames would bury it."""

    __traceback__: Any = property(lambda _: None, lambda _, __: None)

    def __init__(self, message: str, *details: RawValue, type: str) -> None:
        super().__init__(message, *details, type=type, non_retryable=True, category=ApplicationErrorCategory.BENIGN)


def pack(value: object) -> RawValue:
    return _json(wire.dump(value))


def unpack[T](shape: type[T], payload: Payload) -> T:
    """Read a payload. Raises `ValueError` for one that is not ours, or that the codec could not verify."""
    return wire.load(shape, payload.data)


def workflow_input[T](shape: type[T], value: RawValue) -> T:
    try:
        return unpack(shape, value.payload)
    except ValueError:
        problem = "the input is not timeward's, or was not written with this worker's key"
        workflow.logger.warning(problem)
        raise ApplicationError(problem) from None


def paginate(value: object, address: str) -> list[RawValue]:
    """An activity's result in payloads that Temporal takes: it returns the last, and signals those before it."""
    data = wire.dump(value)
    return [_json(data)] if len(data) <= PAGE_BYTES else pages_of(data, address)


def pages_of(data: bytes, address: str) -> list[RawValue]:
    pages: list[RawValue] = []
    for number, at in enumerate(range(0, len(data), PAGE_BYTES)):
        metadata = {"encoding": b"binary/plain", _PAGE: f"{address} {number}".encode()}
        pages.append(RawValue(Payload(metadata=metadata, data=data[at : at + PAGE_BYTES])))
    return pages


def _json(data: bytes) -> RawValue:
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


class Pages:
    """Puts together what `paginate` took apart."""

    def __init__(self) -> None:
        self._pages: dict[bytes, bytes] = {}

    def add(self, page: Payload) -> None:
        self._pages[page.metadata.get(_PAGE, b"")] = page.data

    def has(self, address: str, count: int) -> bool:
        return all(key in self._pages for key in _keys(address, count))

    def take(self, address: str, count: int) -> bytes:
        """The first pages under an address, which are then forgotten."""
        return b"".join(self._pages.pop(key, b"") for key in _keys(address, count))

    def whole(self, last: Payload) -> bytes:
        """The JSON of the result that ends with this payload."""
        if _PAGE not in last.metadata:
            return last.data
        address, _, count = last.metadata[_PAGE].decode().rpartition(" ")
        return self.take(address, int(count)) + last.data


def _keys(address: str, count: int) -> list[bytes]:
    return [f"{address} {number}".encode() for number in range(count)]
