"""Avro payloads as JSON."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro
import numpy as np
from fastavro.read import LOGICAL_READERS

from monitor.records.schemas import Reader
from monitor.records.schemas.plain import encode, shortest

_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}


def _instant(unit: Any, zone: str) -> Callable[..., str]:
    """Unlike datetime, numpy keeps nanoseconds and takes any year."""
    return lambda count, *_: f"{np.datetime64(count, unit)}{zone}"


def _time_of_day(read: Callable[..., Any]) -> Callable[..., Any]:
    """A count that is no time of day stays a number."""

    def convert(count: int, *schemas: Any) -> Any:
        try:
            return read(count, *schemas)
        except (ValueError, OverflowError):
            return count

    return convert


# fastavro's hook for logical types, under names of our own so that other users of it are not affected.
_OURS: dict[str, Any] = {
    "float-calmon": lambda value, *_: shortest(value),
    "int-calmon-date": _instant("D", ""),
    "int-calmon-time-millis": _time_of_day(LOGICAL_READERS["int-time-millis"]),
    "long-calmon-time-micros": _time_of_day(LOGICAL_READERS["long-time-micros"]),
    **{f"long-calmon-timestamp-{name}": _instant(unit, "Z") for name, unit in _UNITS.items()},
    **{f"long-calmon-local-timestamp-{name}": _instant(unit, "") for name, unit in _UNITS.items()},
}
LOGICAL_READERS.update(_OURS)


def avro_reader(schema: Any, imports: list[Any], start: int) -> Reader:
    named: dict[str, Any] = {}
    for imported in imports:
        fastavro.parse_schema(_adapted(imported), named)
    # fastavro keeps the imported names only for a record, and a record of one field is written as that field alone.
    wrapper = {"type": "record", "name": "_CalmonValue", "fields": [{"name": "value", "type": schema}]}
    parsed = fastavro.parse_schema(_adapted(wrapper), named)

    def read(frame: bytes) -> bytes:
        stream = BytesIO(frame)
        stream.seek(start)
        record: Any = fastavro.schemaless_reader(stream, parsed, None, handle_unicode_errors="backslashreplace")
        if stream.tell() != len(frame):
            raise ValueError("bytes are left over, so this is not the schema that wrote them")
        return encode(record["value"])

    return read


def _adapted(schema: Any) -> Any:
    """The schema with our logical types in it, and without what only its writer needs."""
    if isinstance(schema, list):
        return list(map(_adapted, schema))
    if not isinstance(schema, dict):
        return _adapted({"type": schema}) if schema == "float" else schema
    adapted = dict(schema)
    kind, logical = schema["type"], schema.get("logicalType")
    if kind == "float":
        adapted["logicalType"] = "calmon"
    elif f"{kind}-calmon-{logical}" in _OURS:
        adapted["logicalType"] = f"calmon-{logical}"
    elif logical == "uuid":  # the text stays as it was written
        del adapted["logicalType"]
    if "fields" in schema:
        adapted["fields"] = [{"name": field["name"], "type": _adapted(field["type"])} for field in schema["fields"]]
    return adapted | {part: _adapted(schema[part]) for part in ("items", "values") if part in schema}
