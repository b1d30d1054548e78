"""Protobuf payloads as JSON, from the registry's descriptors alone.

Protobuf's own JSON mapping is several times slower, and would write 64-bit integers as text.
"""

from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from io import BytesIO
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401  loads the files that a registry takes for granted
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from monitor.records.schemas import Reader
from monitor.records.schemas.plain import encode, shortest

Convert = Callable[[Any], Any]

_WITH_OWN_JSON = ("timestamp", "duration", "struct", "field_mask")
_MESSAGES: dict[str, Convert] = {
    "google.protobuf.Timestamp": lambda time: time.ToJsonString(),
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
            _add(pool, FileDescriptorProto.FromString(descriptor_pool.Default().FindFileByName(name).serialized_pb))
    pool.Add(file)


def _message(descriptor: Any, known: dict[str, Convert]) -> Convert:
    """A field that has no presence is written with its default, such as 0. One that is not set is null."""
    if found := _MESSAGES.get(descriptor.full_name) or known.get(descriptor.full_name):
        return found
    if descriptor.file.name in (f"google/protobuf/{name}.proto" for name in _WITH_OWN_JSON):
        return json_format.MessageToDict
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


def _field(field: Any, known: dict[str, Convert]) -> Convert | None:
    if field.message_type and field.message_type.GetOptions().map_entry:
        key = encode if field.message_type.fields_by_name["key"].type == FieldDescriptor.TYPE_BOOL else None
        value = _single(field.message_type.fields_by_name["value"], known) or _same
        return lambda entries: {key(k).decode() if key else k: value(entries[k]) for k in sorted(entries)}
    change = _single(field, known)
    if not field.is_repeated:
        return change
    return partial(lambda each, values: list(map(each, values)), change) if change else list


def _single(field: Any, known: dict[str, Convert]) -> Convert | None:
    if field.message_type:
        return _message(field.message_type, known)
    if field.enum_type:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}  # the first of aliases
        return lambda number: names.get(number, number)
    return shortest if field.type == FieldDescriptor.TYPE_FLOAT else None


def _same(value: Any) -> Any:
    return value
