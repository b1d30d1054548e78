"""Records as Confluent's own serializers write them."""

import json
from base64 import b64encode

import confluent_kafka.schema_registry.protobuf as confluent_protobuf
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

# Each topic is its own subject. Without this, a serializer asks the registry how subjects are named.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def _field(name, number, kind, more=""):
    typed = f'type_name: "{kind}"' if kind.startswith(".") else f"type: TYPE_{kind}"
    label = "" if "label" in more else "label: LABEL_OPTIONAL"
    return f'field {{ name: "{name}" number: {number} {typed} {label} {more} }}'


_SHARED = f"""name: "calmon_tests/shared.proto" package: "tests" syntax: "proto3"
    message_type {{ name: "Model" {_field("name", 1, "STRING")} {_field("parent", 2, ".tests.Model")} }}
    enum_type {{ name: "Side" value {{ name: "DOWN" number: 0 }} value {{ name: "UP" number: 1 }} }}"""
_RECORDS = f"""name: "calmon_tests/records.proto" package: "tests" syntax: "proto3"
    dependency: ["calmon_tests/shared.proto", "google/protobuf/timestamp.proto", "google/protobuf/wrappers.proto",
                 "google/protobuf/struct.proto", "confluent/type/decimal.proto"]
    message_type {{ name: "Prediction"
        {_field("run_id", 1, "INT64")} {_field("predicted_probability", 2, "FLOAT")}
        {_field("asof_ts", 3, ".google.protobuf.Timestamp")} {_field("model", 4, ".tests.Model")}
        {_field("side", 5, ".tests.Side")} {_field("weights", 6, "FLOAT", "label: LABEL_REPEATED")}
        {_field("blob", 7, "BYTES")} {_field("stake", 8, ".google.protobuf.FloatValue")}
        {_field("tags", 9, ".tests.Prediction.TagsEntry", "label: LABEL_REPEATED")}
        {_field("more", 10, ".google.protobuf.Struct")} {_field("price", 11, ".confluent.type.Decimal")}
        nested_type {{ name: "TagsEntry" options {{ map_entry: true }}
            {_field("key", 1, "STRING")} {_field("value", 2, "FLOAT")} }} }}
    message_type {{ name: "Events"
        nested_type {{ name: "Other" }}
        nested_type {{ name: "Outcome" {_field("run_id", 1, "INT64")} {_field("outcome_at_horizon", 2, "INT32")} }}
        nested_type {{ name: "Pending" oneof_decl {{ name: "_outcome_at_horizon" }} {_field("run_id", 1, "INT64")}
            {_field("outcome_at_horizon", 2, "BOOL", "oneof_index: 0 proto3_optional: true")} }} }}"""
_FLAT = f"""name: "calmon_tests/flat.proto" package: "tests" syntax: "proto3"
    dependency: "google/protobuf/timestamp.proto"
    message_type {{ name: "Flat"
        {_field("run_id", 1, "STRING")} {_field("stream", 2, "STRING")} {_field("model_version", 3, "STRING")}
        {_field("prompt_sha256", 4, "STRING")} {_field("ticker", 5, "STRING")}
        {_field("predicted_probability", 6, "DOUBLE")} {_field("asof_ts", 7, ".google.protobuf.Timestamp")} }}"""


def _protobuf_class(name):
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(f"tests.{name}"))


for _text in (_SHARED, _RECORDS, _FLAT):
    descriptor_pool.Default().AddSerializedFile(text_format.Parse(_text, FileDescriptorProto()).SerializeToString())
Prediction, Outcome, Pending, Flat = map(_protobuf_class, ("Prediction", "Events.Outcome", "Events.Pending", "Flat"))


def protobuf_holder(registry, imports, **fields):
    """The frame's start for a message with these fields of message types, which are numbered from 1."""
    members = " ".join(_field(name, number, kind) for number, (name, kind) in enumerate(fields.items(), 1))
    text = f'syntax: "proto3" dependency: {json.dumps(imports)} message_type {{ name: "Holder" {members} }}'
    descriptor = b64encode(text_format.Parse(text, FileDescriptorProto()).SerializeToString()).decode()
    return b"\0" + registry.client().register_schema("holder", Schema(descriptor, "PROTOBUF")).to_bytes(4) + b"\0"


def avro_record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": name, "type": kind} for name, kind in fields.items()]}


def _writer(serializer, topic):
    return lambda record, headers=None: serializer(record, SerializationContext(topic, MessageField.VALUE, headers))


def avro_writer(registry, schema, references=(), topic="avro", **options):
    schema = Schema(json.dumps(schema), "AVRO", list(references))
    return _writer(AvroSerializer(registry.client(), schema, conf=BY_TOPIC | options), topic)


def protobuf_writer(registry, kind, **options):
    serializer = confluent_protobuf.ProtobufSerializer(kind, registry.client(), BY_TOPIC | options)
    return _writer(serializer, "protobuf")


def json_schema_writer(registry):
    return _writer(JSONSerializer('{"title": "P", "type": "object"}', registry.client(), conf=BY_TOPIC), "json")
