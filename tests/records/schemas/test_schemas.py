import json
import socket
import struct
import subprocess
import sys
from base64 import b64decode
from datetime import date
from decimal import Decimal

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from hypothesis import given
from hypothesis import strategies as st

from monitor.errors import CalmonError, UnavailableError, UsageError
from monitor.records.messages import MessageDecoder, Messages
from monitor.records.values import UNRESOLVED
from monitor.settings import load_settings
from tests.records.schemas import writers
from tests.records.schemas.reader import NOON, NOON_MS, Reader
from tests.records.schemas.writers import avro_record, avro_writer, json_schema_writer, protobuf_writer
from tests.services.schema_registry import LOGIN, SchemaRegistry
from tests.services.support import wait_until

TENTHS = [tenth / 10 for tenth in range(11)]
FORECAST = avro_record("Forecast", run_id="long", predicted_probability=["null", "float"])


@pytest.fixture
def registry():
    with SchemaRegistry() as registry:
        yield registry


def forecasts(registry, format):
    if format == "protobuf":
        write = protobuf_writer(registry, writers.Prediction)
        return [write(writers.Prediction(run_id=i, predicted_probability=p)) for i, p in enumerate(TENTHS)]
    write = avro_writer(registry, FORECAST) if format == "avro" else json_schema_writer(registry)
    return [write({"run_id": i, "predicted_probability": p}) for i, p in enumerate(TENTHS)]


@pytest.mark.parametrize("format", ["avro", "protobuf", "json-schema"])
def test_single_precision_tenths_are_exact_and_a_schema_is_fetched_once(registry, format):
    values, read = forecasts(registry, format), Reader(registry, format)
    records, rows, reasons = read(values)
    assert rows["p"].tolist() == TENTHS == [record["predicted_probability"] for record in records]
    assert not any(reasons)
    registry.stop()
    assert read(values)[0] == records


def test_every_avro_type_reaches_the_json(registry):
    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    model = avro_record("Model", name="string", weight="float")
    registry.client().register_schema("model", Schema(json.dumps(model), "AVRO"))
    schema = avro_record(
        "Everything",
        run_id=logical("string", "uuid"),
        predicted_probability=logical("bytes", "decimal", precision=30, scale=2),
        asof_ts=["null", logical("long", "timestamp-micros")],
        nanos=logical("long", "timestamp-nanos"),
        local=logical("long", "local-timestamp-millis"),
        never=logical("long", "timestamp-millis"),
        day=logical("int", "date"),
        models={"type": "array", "items": "Model"},
        logprobs={"type": "map", "values": "float"},
        side={"type": "enum", "name": "Side", "symbols": ["UP"]},
        blob="bytes",
        large="long",
        ratio="double",
    )
    same = {
        "run_id": "123E4567-E89B-12D3-A456-426614174000",
        "models": [{"name": "é", "weight": 0.1}],
        "logprobs": {"Yes": -0.2},
    }
    same |= {"side": "UP", "large": 2**63 - 1}
    record = same | {"predicted_probability": Decimal("0.78"), "asof_ts": NOON, "nanos": NOON_MS * 10**6 + 1}
    record |= {"local": NOON_MS, "never": 2**63 - 1, "day": date(1920, 1, 2), "blob": b"\xff", "ratio": float("nan")}
    value = avro_writer(registry, schema, [SchemaReference("Model", "model", 1)])(record)
    records, rows, reasons = Reader(registry, "avro")([value])
    assert records[0] == same | {
        "predicted_probability": 0.78,
        "asof_ts": "2024-05-01T12:00:00.000000Z",
        "nanos": "2024-05-01T12:00:00.000000001Z",
        "local": "2024-05-01T12:00:00.000",
        "never": "292278994-08-17T07:12:55.807Z",
        "day": "1920-01-02",
        "blob": "/w==",
        "ratio": None,
    }
    assert (rows["p"][0], rows["time"][0], reasons) == (0.78, NOON_MS, [""])


def test_every_protobuf_field_reaches_the_json_and_defaults_do_not_vanish(registry):
    same = {"run_id": 2**62 + 1, "predicted_probability": 0.9, "side": "UP", "weights": [0.1], "tags": {"a": 0.7}}
    full = writers.Prediction(
        **same, asof_ts=NOON, model={"name": "m", "parent": {}}, blob=b"\xff", stake={"value": 0.3}
    )
    full.more.update({"k": [True]})
    full.price.value, full.price.scale = (-1234).to_bytes(2, signed=True), 2
    write = protobuf_writer(registry, writers.Prediction)
    records, rows, reasons = Reader(registry, "protobuf")([write(full), write(writers.Prediction())])
    assert records[0] == same | {
        "asof_ts": "2024-05-01T12:00:00Z",
        "model": {"name": "m", "parent": {"name": "", "parent": None}},
        "blob": "/w==",
        "stake": 0.3,
        "more": {"k": [True]},
        "price": -12.34,
    }
    defaults = {"run_id": 0, "predicted_probability": 0.0, "side": "DOWN", "weights": [], "tags": {}, "blob": ""}
    assert records[1] == dict.fromkeys(records[0]) | defaults
    assert (rows["p"].tolist(), rows["time"].tolist(), reasons) == ([0.9, 0.0], [NOON_MS, NOON_MS + 1], ["", ""])


def test_a_protobuf_outcome_of_zero_counts_and_an_unset_optional_one_does_not(registry):
    messages = [writers.Outcome(run_id=1), writers.Outcome(run_id=2, outcome_at_horizon=1)]
    messages += [writers.Pending(run_id=3), writers.Pending(run_id=4, outcome_at_horizon=False)]
    values = [protobuf_writer(registry, type(message))(message) for message in messages]
    _, rows, reasons = Reader(registry, "protobuf", "outcomes")(values)
    assert (rows["y"].tolist(), reasons) == ([0, 1, UNRESOLVED, 0], [""] * 4)


def test_a_schema_named_in_a_header_is_read_and_the_header_dropped(registry):
    options, headers = {"schema.id.serializer": header_schema_id_serializer}, [[("trace", b"1")], []]
    values = [
        avro_writer(registry, FORECAST, **options)({"run_id": 0, "predicted_probability": 0.9}, headers[0]),
        protobuf_writer(registry, writers.Prediction, **options)(writers.Prediction(), headers[1]),
    ]
    _, rows, reasons = Reader(registry, "avro")(values, headers)
    assert (rows["p"].tolist(), reasons, headers) == ([0.9, 0.0], ["", ""], [[("trace", b"1")], []])


def test_bad_records_have_their_reason_and_harm_no_neighbour(registry):
    good, other = forecasts(registry, "avro")[9], forecasts(registry, "protobuf")[9]
    cases = [
        (good, ""),
        (None, "empty"),
        (good[:-1], "undecodable"),
        (good + b"\0", "undecodable"),
        (good[:3], "undecodable"),
        (b"\0\0\0\1\0" + good[5:], "undecodable"),
        (b"\0\xff\xff\xff\xff", "undecodable"),
        (b"\1" * 30, "undecodable"),
        (b"text", "undecodable"),
        (other[:5] + b"\2\x7e", "undecodable"),
        (good + bytes(2000), "too_large"),
        (b"{bad", "not_json"),
        (b'{"run_id": 1, "predicted_probability": 0.9}', ""),
        (b'\xef\xbb\xbf{"run_id": 1, "predicted_probability": 0.9, "x": NaN}', ""),
        (other, ""),
    ]
    values = [value for value, _ in cases]
    assert Reader(registry, "avro", **{"limits.record_size": "1kb"})(values)[2] == [reason for _, reason in cases]
    assert values == [value for value, _ in cases]


def test_damaged_payloads_never_raise(registry):
    good = [forecasts(registry, format)[9] for format in ("avro", "protobuf", "json-schema")]
    read = Reader(registry, "avro")

    @given(st.sampled_from(good), st.integers(5, 12), st.binary(max_size=40))
    def check(value, kept, rest):
        assert read([value[:kept] + rest, value])[2][1] == ""

    check()


def test_a_record_nested_without_end_is_rejected(registry):
    link = avro_writer(registry, avro_record("Link", next=["null", "Link"]))({"next": {"next": None}})
    assert Reader(registry, "avro")([link, link[:5] + b"\2" * 900_000 + b"\0"])[2] == ["missing_id", "undecodable"]


def test_avro_whose_top_level_is_a_union_of_references(registry):
    other = avro_record("Other", run_id="long", inner="Forecast")
    client, first = registry.client(), SchemaReference("Forecast", "forecast", 1)
    client.register_schema("forecast", Schema(json.dumps(FORECAST), "AVRO"))
    client.register_schema("other", Schema(json.dumps(other), "AVRO", [first]))
    union = Schema('["Other", "Forecast"]', "AVRO", [SchemaReference("Other", "other", 1), first])
    start = b"\0" + client.register_schema("union", union).to_bytes(4)
    forecast = b"\x0e\x02" + struct.pack("<f", 0.9)
    records, _, reasons = Reader(registry, "avro")([start + b"\2" + forecast, start + b"\0\2" + forecast])
    expected = {"run_id": 7, "predicted_probability": 0.9}
    assert (records, reasons) == ([expected, {"run_id": 1, "inner": expected}], ["", "missing_probability"])


def test_an_odd_avro_value_with_no_role_rejects_nothing(registry):
    clock = {"type": "int", "logicalType": "time-millis"}
    schema = avro_record("Odd", run_id="long", predicted_probability="double", note="string", at=clock, late=clock)
    record = {"run_id": 1, "predicted_probability": 0.5, "note": "cafe", "at": 1000, "late": 10**8}
    records, _, reasons = Reader(registry, "avro")([avro_writer(registry, schema)(record).replace(b"cafe", b"caf\xe9")])
    assert (records, reasons) == ([record | {"note": "caf\\xe9", "at": "00:00:01"}], [""])


def test_protobuf_may_import_every_file_that_a_registry_has_built_in(registry):
    types = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng localized_text money"
    types += " month phone_number postal_address quaternion timeofday"
    known = "any api descriptor duration empty field_mask source_context struct timestamp type wrappers"
    imports = [f"google/type/{name}.proto" for name in types.split()]
    imports += [f"google/protobuf/{name}.proto" for name in known.split()]
    imports += ["confluent/meta.proto", "confluent/type/decimal.proto", "confluent/types/decimal.proto"]
    kinds = {"predicted_probability": "Decimal", "span": "Interval", "phone": "PhoneNumber"}
    start = writers.protobuf_holder(registry, imports, **{name: f".google.type.{kind}" for name, kind in kinds.items()})
    payload = b"\x0a\x06\x0a\x040.78" + b"\x12\x04\x0a\x02\x08\x01" + b"\x1a\x04\x0a\x02+1"
    (record,), rows, _ = Reader(registry, "protobuf")([start + payload])
    assert record["span"] == {"start_time": "1970-01-01T00:00:01Z", "end_time": None}
    assert (record["phone"]["e164_number"], record["predicted_probability"], rows["p"][0]) == ("+1", 0.78, 0.78)


def test_an_odd_protobuf_value_with_no_role_rejects_nothing(registry):
    message = writers.Prediction(run_id=1, predicted_probability=0.9, asof_ts={"seconds": NOON_MS})
    message.more.update({"ratio": float("nan"), "more": {"count": 3, "none": None}})
    value = protobuf_writer(registry, writers.Prediction)(message)
    (record,), _, reasons = Reader(registry, "protobuf", **{"fields.time": ""})([value])
    assert (record["asof_ts"], reasons) == ({"seconds": NOON_MS}, [""])
    assert record["more"] == {"ratio": None, "more": {"count": 3, "none": None}}
    assert Reader(registry, "protobuf")([value])[2] == ["bad_time"]


@pytest.mark.parametrize("failure", [404, 429, 500, 503, "down", "silent"])
def test_an_outage_rejects_nothing(registry, failure):
    values = forecasts(registry, "avro")
    read = Reader(registry, "avro", **{"schema_registry.max.retries": 0, "schema_registry.timeout": 1})
    registry.stop()
    with socket.create_server(("127.0.0.1", registry.port if failure == "silent" else 0)):
        if isinstance(failure, int):
            registry.start().failure = failure
        with pytest.raises(UnavailableError, match=f"cannot reach the Schema Registry at {registry.url}"):
            read(values)
    registry.stop()
    registry.start().failure = None
    assert not any(read(values)[2])


def test_wrong_credentials_stop_with_a_line_that_hides_them(registry):
    values = forecasts(registry, "avro")
    url = registry.url.replace("//", "//reader:wr%2Fong@")
    settings = load_settings({"input.format": "avro", "schema_registry.url": url})
    with pytest.raises(CalmonError, match=r"reader:\*\*\*@.* refuses calmon: Unauthorized: Basic \*\*\* ") as raised:
        MessageDecoder(settings, "predictions").decode(Messages(values, np.zeros(11), list, list))
    assert not isinstance(raised.value, UnavailableError)


def test_a_registry_without_descriptors_stops_and_rejects_nothing(registry):
    values, registry.has_descriptors = forecasts(registry, "protobuf"), False
    with pytest.raises(CalmonError, match="cannot use schema .* only as text"):
        Reader(registry, "protobuf")(values)


@pytest.mark.parametrize(
    ("properties", "cause"),
    [({}, "needs schema_registry.url"), ({"url": "http://127.0.0.1", "ulr": "x"}, "Unrecognized properties: ulr")],
)
def test_wrong_settings_are_named(properties, cause):
    with pytest.raises(UsageError, match=cause):
        MessageDecoder(load_settings({"input.format": "avro", "schema_registry": properties}), "outcomes")


def test_json_needs_no_extra_and_the_others_name_it():
    script = """if True:
        import sys
        from monitor.cli.main import main
        from monitor.records.messages import MessageDecoder
        from monitor.settings import Settings
        sys.modules.update(dict.fromkeys(["authlib", "fastavro", "google", "cachetools"]))
        MessageDecoder(Settings(), "predictions")
        main(["run", "--set", "input.format=avro"])"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "input.format=avro needs the extra calmon[schemas]" in done.stderr


def test_a_worker_waits_out_an_outage_and_emits_json(registry, deployment):
    deployment.create_inputs(1, 1)
    deployment.produce(deployment.predictions, [*forecasts(registry, "avro"), b"\xffjunk"])
    write = protobuf_writer(registry, writers.Outcome)
    deployment.produce(deployment.outcomes, [write(writers.Outcome(run_id=i)) for i in range(11)])
    settings = registry.settings | {"input.format": "avro", "emit_from": "earliest", "topics.partitions": 1}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    registry.stop()
    worker = deployment.start_worker(*flags, ready=False)
    wait_until(lambda: "stage calibrate waits" in worker.logs(), 90, worker.logs)
    registry.start()
    worker.wait_ready().wait_counts(joined=11, rejected={"undecodable": 1})
    added = [{"calibrated_probability": p, "calibrator_version": 0} for p in TENTHS]
    expected = [{"run_id": i, "predicted_probability": p} | added[i] for i, p in enumerate(TENTHS)]
    assert deployment.read_json(deployment.output, 11) == expected
    (rejected,) = deployment.read_json(f"{deployment.name}.rejected", 1)
    assert (rejected["reason"], b64decode(rejected["value_base64"])) == ("undecodable", b"\xffjunk")
    doctor = deployment.calmon("doctor", *flags).stdout
    assert "reached the Schema Registry" in doctor and "11 of 11 sampled outcomes join" in doctor
    assert LOGIN.partition(":")[2] not in worker.logs() + doctor
    refused = deployment.calmon("send", "log.csv", *flags)
    assert refused.returncode == 2 and "send writes plain JSON" in refused.stderr
