"""Odd records and a failing Schema Registry, on Apache Kafka."""

import json
import time
from codecs import BOM_UTF8

from tests.records.examples import ODD_VALUES, outcome, prediction
from tests.records.schemas.writers import avro_record, avro_writer
from tests.services.raw_requests import produce_raw, transactional_ids
from tests.services.schema_registry import SchemaRegistry
from tests.services.support import wait_until

ADDED = b',"calibrated_probability":0.7,"calibrator_version":0}'


def test_odd_headers_keys_timestamps_and_fields_are_emitted_and_joined(deployment):
    for topic in (deployment.predictions, deployment.outcomes):
        deployment.create_topic(topic, 1, {"message.timestamp.after.max.ms": str(2**63 - 1)})
    worker = deployment.start_worker("--set=topics.partitions=1", "--field=segment=@header.trace+@key")
    envelopes = [
        {"headers": [(b"trace", b"\xff"), (b"caf\xe9", b"1"), (b"last", None), (b"\xff", None)]},
        {"headers": [(b"\xed\xa0\xbd", b"only")]},
        {"headers": [(b"", b""), (b"", None), (b"trace", None)], "key": b""},
        {"key": b"\xff\0" * 2000},
        *({"timestamp": stamp} for stamp in (-(2**63), -1, 0, time.time_ns(), 2**63 - 1)),
    ]
    sent = []
    for number, envelope in enumerate(envelopes):
        sent.append(json.dumps(prediction(number)).encode())
        produce_raw(deployment.address, deployment.predictions, sent[-1], **envelope)
        produce_raw(deployment.address, deployment.outcomes, json.dumps(outcome(number)).encode(), **envelope)
    odd = [b'{"run_id":"%s","x":%s,' % (name.encode(), value) for name, value in ODD_VALUES.items()]
    odd.append(BOM_UTF8 + b'{"run_id":"mark",')
    sent += [start + b'"predicted_probability":0.7}' for start in odd]
    deployment.produce(deployment.predictions, sent[len(envelopes) :])
    deployment.produce(deployment.outcomes, [start + b'"outcome_at_horizon":1}' for start in odd])

    worker.wait_counts(joined=len(sent), rejected={})

    output = deployment.read(deployment.output, len(sent))
    assert [message.value() for message in output] == [value.removeprefix(BOM_UTF8)[:-1] + ADDED for value in sent]
    headers = [[("trace", b"\xff"), ("last", None)], None, [("", b""), ("", None), ("trace", None)]]
    assert [message.headers() for message in output[:3]] == headers
    assert [message.key() for message in output[:4]] == [None, None, b"", b"\xff\0" * 2000]
    assert worker.is_ready()


def test_a_failing_registry_is_waited_for_in_one_session_and_a_stray_is_not(deployment):
    deployment.create_inputs(1, 1)
    with SchemaRegistry() as registry:

        def predictions(version):
            schema = avro_record(f"V{version}", run_id="long", predicted_probability="double")
            write = avro_writer(registry, schema, topic=deployment.predictions)
            return [write(prediction(10 * version + i)) for i in range(3)]

        def wait_held(cause):
            wait_until(lambda: cause in worker.get("/readyz").text, what=lambda: worker.get("/readyz").text)

        settings = registry.settings | {"input.format": "avro", "topics.partitions": 1}
        worker = deployment.start_worker(*(f"--set={name}={value}" for name, value in settings.items()))
        first, second, third = map(predictions, range(3))
        stray = b"\0\0\x12\x34\x56" + first[0][5:]
        deployment.produce(deployment.predictions, [*first, stray])
        worker.wait_counts(predictions=4)
        ids = transactional_ids(deployment.address, f"{deployment.name}.")

        registry.stop()
        deployment.produce(deployment.predictions, second)
        wait_held("cannot reach the Schema Registry")
        with registry.holding([]):
            registry.start()
            wait_held("it has also lost schema 1")
        worker.wait_counts(predictions=7)
        with registry.holding(registry.schemas[:2]):
            deployment.produce(deployment.predictions, [*third, stray])
            wait_held("has no schema 3")

        worker.wait_counts(predictions=11, pending=9, rejected={"undecodable": 2})
    assert [record["run_id"] for record in deployment.read_json(deployment.output)] == [0, 1, 2, 10, 11, 12, 20, 21, 22]
    assert len(deployment.read(f"{deployment.name}.rejected")) == 2
    assert ids and transactional_ids(deployment.address, f"{deployment.name}.") == ids
    assert worker.is_ready()
