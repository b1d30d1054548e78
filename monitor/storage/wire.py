"""The encoding of calmon's own binary records: a byte of format version, a checksum, then MessagePack.

A class that is stored names its kind of record in `stored_as`. Records of earlier formats are read by their own shapes,
and migrated. Any other class is read as it is in every format, so it may only gain fields that have defaults.
"""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from monitor.arrays import Array
from monitor.errors import StoredDataError
from monitor.storage.migrations import MIGRATIONS, SHAPES

FORMAT = 2
RECORD_BYTES = 768 * 1024  # any broker takes a record of this size
_HEADER_BYTES = 9
T = TypeVar("T")


def _array_parts(array: Array) -> tuple[Any, ...]:
    return _layout(array.dtype), array.shape, np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@cache
def _layout(dtype: np.dtype[Any]) -> str:
    return ",".join(f"{name}:{dtype[name].str}" for name in dtype.names) if dtype.names else dtype.str


@cache
def _dtype(layout: str) -> np.dtype[Any]:
    return np.dtype([tuple(part.split(":")) for part in layout.split(",")] if ":" in layout else layout)


def _array_from(_: type, parts: Any) -> Array:
    layout, shape, data = parts
    return np.frombuffer(data, _dtype(layout)).reshape(shape)


_encoder = msgspec.msgpack.Encoder(enc_hook=lambda v: v.item() if isinstance(v, np.generic) else _array_parts(v))


@cache
def _decoder(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind, dec_hook=_array_from)


def pack(value: object) -> bytes:
    """Encode msgspec structs, builtins and numpy arrays."""
    body = _encoder.encode(value)
    return bytes([FORMAT]) + xxh3_64_digest(body) + body


def check_format(data: bytes) -> None:
    if data and data[0] > FORMAT:
        raise StoredDataError(f"a record has format {data[0]} and this release reads up to {FORMAT}: upgrade calmon")


def checked(data: bytes) -> memoryview:
    """The body of a record, if it is undamaged and of a format that this release reads."""
    check_format(data)
    body = memoryview(data)[_HEADER_BYTES:]
    if data[1:_HEADER_BYTES] != xxh3_64_digest(body) or data[0] not in SHAPES:
        raise StoredDataError("an internal record is damaged, or calmon did not write it")
    return body


def unpack(data: bytes, kind: type[T]) -> T:
    """Decode what `pack` wrote, in this release or an earlier one. Arrays come back read-only."""
    body: bytes | memoryview = checked(data)
    name = getattr(kind, "stored_as", "")
    try:
        for older in range(data[0], FORMAT):
            if migrate := MIGRATIONS[older].get(name):
                body = _encoder.encode(migrate(_decoder(SHAPES[older][name]).decode(body)))
        value: T = _decoder(cast(Any, kind)).decode(body)
    except (msgspec.MsgspecError, ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise StoredDataError(f"an internal record is damaged: {error}") from None
    return value
