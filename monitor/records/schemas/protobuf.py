"""Protobuf payloads as JSON, from the registry's descriptors alone.

Protobuf's own JSON mapping is several times slower, and would write 64-bit integers as text.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from importlib import import_module
from io import BytesIO
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from monitor.records.schemas import Reader
from monitor.records.schemas.plain import encode, shortest

Convert = Callable[[Any], Any]

# A registry takes the files in these folders for granted, so a schema imports them without a reference.
_BUILT_IN = {
    "google/protobuf/": "google.protobuf.",
    "google/type/": "google.type.",
    "confluent/": "confluent_kafka.schema_registry.confluent.",
}


def _dynamic(value: Any) -> Any:
    """A google.protobuf.Value. Protobuf's own conversion refuses NaN."""
    kind = value.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    held = getattr(value, kind)
    if kind in ("struct_value", "list_value"):
        return _MESSAGES[held.DESCRIPTOR.full_name](held)
    return int(held) if kind == "number_value" and held.is_integer() else held


def _decimal(number: Any) -> Decimal | None:
    parsed = Decimal(number.value or 0)  # its definition says that empty text is 0
    return parsed if parsed.is_finite() else None


_MESSAGES: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda time: time.ToJsonString(),
    "google.protobuf.Duration": lambda span: span.ToJsonString(),
    "google.protobuf.FieldMask": lambda mask: mask.ToJsonString(),
    "google.protobuf.Value": _dynamic,
    "google.protobuf.ListValue": lambda items: list(map(_dynamic, items.values)),
    "google.protobuf.Struct": lambda struct: {name: _dynamic(value) for name, value in struct.fields.items()},
    "google.type.Decimal": _decimal,
    "google.type.Date": lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}",
    "confluent.type.Decimal": lambda number: Decimal(f"{int.from_bytes(number.value, signed=True)}e{-number.scale}"),
}


def protobuf_reader(schema: str, imports: dict[str, str], start: int) -> Reader:
    pool = descriptor_pool.DescriptorPool()
    for name, text in (*imports.items(), ("calmon/record.proto", schema)):
        if text.lstrip().startswith(("syntax", "edition", "//", "package")):
            raise ValueError("the registry gives Protobuf schemas only as text, and not with format=serialized")
        file = FileDescriptorProto.FromString(b64decode(text))
        file.name = name
        _add(pool, file)
    converters: dict[str, Convert] = {}

    @cache
    def reader_at(*indexes: int) -> Reader:
        if min(indexes) < 0:
            raise ValueError("a message index is negative")
        message = file.message_type[indexes[0]]
        descriptor = pool.FindFileByName(file.name).message_types_by_name[message.name]
        for index in indexes[1:]:
            descriptor = descriptor.nested_types[index]
        parse, convert = message_factory.GetMessageClass(descriptor).FromString, _message(descriptor, converters)
        return lambda payload: encode(convert(parse(payload)))

    def read(frame: bytes) -> bytes:
        if frame[start] == 0:  # the file's first message
            return reader_at(0)(frame[start + 1 :])
        name = SchemaId("PROTOBUF")
        payload = name.from_bytes(BytesIO(frame)).read()
        return reader_at(*name.message_indexes or ())(payload)

    return read


def _add(pool: descriptor_pool.DescriptorPool, file: FileDescriptorProto) -> None:
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            _add(pool, _built_in(name))
    pool.Add(file)


def _built_in(name: str) -> FileDescriptorProto:
    for folder, package in _BUILT_IN.items():
        if found := re.fullmatch(rf"{folder}([\w/]+)\.proto", name):
            module = import_module(f"{package}{found[1].replace('/', '.')}_pb2")
            file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
            file.name = name  # some releases of Confluent's client keep a file under another path
            return file
    raise ValueError(f"it imports {name}, which is not among its references")


def _message(descriptor: Any, known: dict[str, Convert]) -> Convert:
    """A field that has no presence is written with its default, such as 0. One that is not set is null."""
    if found := known.get(descriptor.full_name):
        return found
    if special := _MESSAGES.get(descriptor.full_name):
        return partial(_special, special)
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        unwrapped = _single(descriptor.fields[0], known) or _same
        return lambda wrapper: unwrapped(wrapper.value)
    fields: list[tuple[str, bool, Convert | None]] = []

    def convert(message: Any) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for name, may_be_unset, change in fields:
            if may_be_unset and not message.HasField(name):
                record[name] = None
            else:
                record[name] = change(getattr(message, name)) if change else getattr(message, name)
        return record

    known[descriptor.full_name] = convert  # before its fields, which may lead back to it
    fields += [(f.name, f.has_presence and not f.has_default_value, _field(f, known)) for f in descriptor.fields]
    return convert


def _special(convert: Convert, message: Any) -> Any:
    """A value outside its type's range, such as a time in the year 50000, is written as its fields."""
    try:
        return convert(message)
    except (ValueError, ArithmeticError):
        return {field.name: list(value) if field.is_repeated else value for field, value in message.ListFields()}


def _field(field: Any, known: dict[str, Convert]) -> Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        key = encode if field.message_type.fields_by_name["key"].type == FieldDescriptor.TYPE_BOOL else None
        value = _single(field.message_type.fields_by_name["value"], known) or _same
        return lambda entries: {key(k).decode() if key else k: value(entries[k]) for k in sorted(entries)}
    change = _single(field, known)
    if not field.is_repeated:
        return change
    return (lambda values: list(map(change, values))) if change else list


def _single(field: Any, known: dict[str, Convert]) -> Convert | None:
    if field.message_type:
        return _message(field.message_type, known)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}  # the first of aliases
        return lambda number: names.get(number, number)
    return shortest if field.type == FieldDescriptor.TYPE_FLOAT else None


def _same(value: Any) -> Any:
    return value
