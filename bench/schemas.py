"""CPU time to decode one prediction in each input format, beside Confluent's deserializers and json.dumps."""

import json
import random
import time
from datetime import UTC, datetime

import numpy as np
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.json_format import MessageToJson

from monitor.records.messages import MessageDecoder, Messages
from monitor.settings import load_settings
from tests.records.schemas import writers
from tests.services.schema_registry import SchemaRegistry

RECORDS, ROUNDS = 10_000, 5
TEXTS = ("run_id", "stream", "model_version", "prompt_sha256", "ticker")
AVRO = writers.avro_record(
    "Prediction",
    **dict.fromkeys(TEXTS, "string"),
    predicted_probability="double",
    asof_ts={"type": "long", "logicalType": "timestamp-millis"},
)


def microseconds(work, values):
    def once():
        began = time.process_time()
        work(values)
        return (time.process_time() - began) / len(values) * 1e6

    return min(once() for _ in range(ROUNDS))


def main():
    draw, now = random.Random(0), datetime(2025, 1, 1, 12, tzinfo=UTC)
    records = [
        {name: f"{name}-{i if name == 'run_id' else i % 10}" for name in TEXTS}
        | {"predicted_probability": round(draw.random(), 4), "asof_ts": now}
        for i in range(RECORDS)
    ]
    texts = [record | {"asof_ts": now.isoformat()} for record in records]
    context, by_topic = SerializationContext("topic", MessageField.VALUE), writers.BY_TOPIC
    with SchemaRegistry() as registry:
        avro = AvroDeserializer(registry.client(), conf=by_topic)
        protobuf = ProtobufDeserializer(writers.Flat, by_topic, registry.client())
        schema = JSONDeserializer(None, schema_registry_client=registry.client(), conf=by_topic | {"validate": False})
        formats = {
            "json": ([json.dumps(text).encode() for text in texts], None),
            "json-schema": (map(writers.json_schema_writer(registry), texts), lambda v: json.dumps(schema(v, context))),
            "avro": (
                map(writers.avro_writer(registry, AVRO), records),
                lambda value: json.dumps(avro(value, context), default=str),
            ),
            "protobuf": (
                map(writers.protobuf_writer(registry, writers.Flat), (writers.Flat(**record) for record in records)),
                lambda value: MessageToJson(protobuf(value, context), indent=None),
            ),
        }
        print(f"{'µs a record':12}{'calmon':>8}{'Confluent':>11}")
        for name, (values, peer) in formats.items():
            print(f"{name:12}{compare(registry, name, list(values), peer)}")


def compare(registry, name, values, peer):
    decoder = MessageDecoder(load_settings({"input.format": name} | registry.settings), "predictions")
    nothing, stamps = [None] * len(values), np.zeros(len(values), np.int64)

    def ours(values):
        assert not decoder.decode(Messages(values, stamps, lambda: nothing, lambda: nothing)).reasons.any()

    theirs = f"{microseconds(lambda values: list(map(peer, values)), values):.1f}" if peer else ""
    return f"{microseconds(ours, values):8.1f}{theirs:>11}"


if __name__ == "__main__":
    main()
