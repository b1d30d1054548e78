"""The encoding of calmon's own binary records: a byte of format version, a checksum, then MessagePack."""

from functools import cache
from typing import Any, TypeVar, cast

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from monitor.arrays import Array
from monitor.errors import StoredDataError

FORMAT = 1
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
    return sealed(_encoder.encode(value))


def sealed(body: bytes) -> bytes:
    return bytes([FORMAT]) + xxh3_64_digest(body) + body


def check_format(data: bytes) -> None:
    if data and data[0] > FORMAT:
        raise StoredDataError(f"a record has format {data[0]} and this release reads up to {FORMAT}: upgrade calmon")


def unpack(data: bytes, kind: type[T]) -> T:
    """Decode what `pack` wrote. Arrays come back read-only."""
    check_format(data)
    body = memoryview(data)[_HEADER_BYTES:]
    if data[:_HEADER_BYTES] != bytes([FORMAT]) + xxh3_64_digest(body):
        raise StoredDataError("an internal record is damaged, or calmon did not write it")
    try:
        value: T = _decoder(cast(Any, kind)).decode(body)
    except (msgspec.MsgspecError, ValueError, TypeError, SyntaxError, RecursionError) as error:
        raise StoredDataError(f"an internal record is damaged: {error}") from None
    return value
