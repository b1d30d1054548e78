import json
import math
import time
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.errors import UsageError
from monitor.instants import to_epoch_ms
from monitor.records.fields import DEFAULT_FIELDS
from monitor.records.messages import with_output_fields
from monitor.records.times import BAD_TIME, parse_times
from monitor.records.values import ANNULLED, UNRESOLVED
from monitor.settings import DAY_MS, load_settings
from monitor.sums.bins import DECILE_OF_BIN, bin_of
from tests.driver import NOW_MS, decode, output_of, reasons_of
from tests.records.examples import GOOD_AND_BAD, outcome, prediction


def probabilities(values, **settings):
    built, _ = decode([prediction("a", value) for value in values], settings=load_settings({"probability": settings}))
    return [reason or p for reason, p in zip(reasons_of(built), built.rows["p"].tolist(), strict=True)]


def test_tenths_fall_in_their_own_deciles():
    built, _ = decode([b'{"run_id":1,"predicted_probability":%s}' % str(i / 10).encode() for i in range(11)])
    assert DECILE_OF_BIN[bin_of(built.rows["p"])].tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9]


def test_each_bad_record_has_its_reason():
    records, reasons = zip(*GOOD_AND_BAD, strict=True)
    assert reasons_of(decode(records)[0]) == list(reasons)
    for record, reason in GOOD_AND_BAD:
        assert reasons_of(decode([record])[0]) == [reason]


def test_bad_neighbours_do_not_fuse():
    assert reasons_of(decode([b'{"run_id":1,', b'"predicted_probability":0.5}'])[0]) == ["not_json", "not_an_object"]


def test_size_is_limited_and_nesting_is_not():
    deep = b'{"run_id":1,"predicted_probability":0.5,"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    assert reasons_of(decode([deep, prediction(1, x="y" * 10**6), prediction(2)])[0]) == ["", "too_large", ""]


@pytest.mark.parametrize("field", ["stream", "predicted_probability", "ticker", "executed", "run_id", "other"])
def test_nesting_near_the_end_of_pythons_stack_is_served(field):
    for depth in range(800, 1010, 3):
        record = b'{"calibrator_version":0,"%s":%s}' % (field.encode(), b"[" * depth + b"]" * depth)
        built, decoded = decode([record, record])
        assert not decoded.reasons.any() and "internal_error" not in reasons_of(built)
        (output,) = with_output_fields([record], np.zeros(1), np.ones(1, int), [0])
        assert output.endswith(b'],"calibrated_probability":0.0,"calibrator_version":1}')


def test_confidence_shapes():
    assert probabilities([0.78, "0.78", "78%", " 78 % ", 1, 0]) == [0.78, 0.78, 0.78, 0.78, 1, 0]
    assert probabilities([None, "", "HIGH", "inf"]) == ["missing_probability"] * 2 + ["bad_probability"] * 2
    assert probabilities([78, "78%", 101], scale="percent") == [0.78, 0.78, "probability_out_of_range"]
    assert probabilities(["HIGH", " high", 0.3], labels={"HIGH": 0.8}) == [0.8, 0.8, 0.3]
    assert probabilities([4, 4.0, "4", 1], labels={"4": 0.7}) == [0.7, 0.7, 0.7, "bad_probability"]


def test_log_probabilities_are_shared_out_between_the_two_answers():
    expected = math.exp(-0.2) / (math.exp(-0.2) + math.exp(-1.7))
    listed = [{"token": " yes", "logprob": -0.2}, {"token": "No", "logprob": -1.7}, {"token": "So", "logprob": -3}]
    assert probabilities([{"Yes": -0.2, "No": -1.7}, listed]) == pytest.approx([expected, expected])
    assert probabilities([{"No": math.log(0.99)}]) == pytest.approx([0.01])
    assert probabilities([{"Yes": 0.8, "No": 0.2}, {"Maybe": -0.1}, {"Yes": -9}]) == ["bad_probability"] * 3


def test_outcome_spellings():
    built, _ = decode([outcome("a", y) for y in (1, 1.0, "True", "yes", None, 0.5)], "outcomes")
    assert built.rows["y"][:5].tolist() == [1, 1, 1, 1, UNRESOLVED]
    assert reasons_of(built) == [""] * 5 + ["bad_outcome"]
    words = load_settings({"outcome.positive": "up", "outcome.negative": "down", "outcome.annulled": "void"})
    built, _ = decode([outcome("a", y) for y in ("UP", "down", "Void", "NA", False)], "outcomes", words)
    assert built.rows["y"].tolist() == [1, 0, ANNULLED, UNRESOLVED, 0]


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Auckland", "America/Los_Angeles"])
def test_one_instant_in_every_spelling(zone, monkeypatch):
    spellings = ["2024-03-01T23:30:00Z", "2024-03-02T01:30:00+02:00", "2024-03-01 23:30", 1709335800, 1709335800000]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        batches = [[spelling] for spelling in spellings] + [[*spellings, "1709335800"]]
        times = [decode([prediction("a", asof_ts=t) for t in batch])[0].rows["time"].tolist() for batch in batches]
    time.tzset()
    assert {instant for batch in times for instant in batch} == {1709335800000}


@given(
    st.lists(st.datetimes(datetime(1900, 1, 1), datetime(2025, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["seconds", "milliseconds", "auto"]),
    st.lists(st.sampled_from(["Z", "+00:00", "+00:00", "+02:00", "-00:30"]), min_size=1, max_size=2),
)
def test_a_column_of_times_is_read_as_python_reads_each(moments, precision, zones):
    texts = [moment.isoformat(timespec=precision) + zones[i % len(zones)] for i, moment in enumerate(moments)]
    assert parse_times(texts).tolist() == [to_epoch_ms(datetime.fromisoformat(text)) for text in texts]
    assert parse_times([*texts, "2023-02-30" + texts[0][10:]])[-1] == BAD_TIME


def test_old_absent_wrong_and_future_times():
    times = ["1920-09-26", None, "soon", 20240301, True, "2099-01-01"]
    built, _ = decode([prediction("a", asof_ts=time) for time in times])
    assert reasons_of(built) == ["", "", "bad_time", "bad_time", "bad_time", "future_time"]
    assert built.rows["time"][:2].tolist() == [-17994 * DAY_MS, NOW_MS]


def test_ids():
    built, _ = decode([prediction(id_) for id_ in (7, "7", 7.0, "07", True, [7], "")])
    assert reasons_of(built) == ["", "", "", "", "bad_id", "bad_id", "missing_id"]
    assert (built.rows["key"][:4] == built.rows["key"][0]).tolist() == [True, True, True, False]


def test_every_kind_of_field_mapping():
    fields = {"probability": "result.scores.1", "id": "@key+@header.trace", "outcomes.id": "set+number"}
    settings = load_settings({"fields": fields | {"stream": "@const:a+b", "outcomes.outcome": "@const:1"}})
    forecast, _ = decode([{"result": {"scores": [0.6, 0.4]}}], "predictions", settings, [b"x"], [[("trace", b"12")]])
    outcomes, _ = decode([{"set": "x", "number": 12}, {"set": "x1", "number": 2}, {"set": "x"}], "outcomes", settings)
    assert (forecast.rows["p"][0], forecast.labels[0].stream) == (0.4, "a+b")
    assert (outcomes.rows["key"] == forecast.rows["key"][0]).tolist() == [True, False, False]
    assert (outcomes.rows["y"][0], reasons_of(outcomes)) == (1, ["", "", "missing_id"])
    with pytest.raises(UsageError, match="must be one of id, question"):
        decode([], settings=load_settings({"fields.score": "x"}))


def test_a_field_that_cannot_be_decoded_is_refused_by_name():
    with pytest.raises(UsageError, match='field .the "score".: on Kafka'):
        decode([], settings=load_settings({"fields.probability": 'the "score"'}))


def test_an_existing_output_field_is_replaced():
    text, output = output_of(b'{"calibrated_probability": null, "run_id": 1, "predicted_probability": 0.50}')
    assert text.count(b"calibrated_probability") == 1 and b"0.50" in text
    assert (output["calibrated_probability"], output["calibrator_version"]) == (0.5, 3)
    assert output_of(b" { } ")[1] == {"calibrated_probability": None, "calibrator_version": 3}


SCALARS = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.floats(allow_nan=False, allow_infinity=False)
ODD_TEXT = st.text() | st.sampled_from(["1e999", "nan", "0001-01-01T00:00+23:00", "9999-12-31T23:59-23:00", "٣", "²"])
VALUES = st.recursive(SCALARS | ODD_TEXT, lambda v: st.lists(v, max_size=2) | st.dictionaries(ODD_TEXT, v, max_size=2))
NAMES = st.sampled_from([*filter(None, DEFAULT_FIELDS.values()), "q", "calibrator_version"])
OBJECTS = st.dictionaries(NAMES, VALUES)


@given(st.lists(OBJECTS | st.binary(max_size=20), max_size=6), st.sampled_from(["predictions", "outcomes"]))
def test_no_record_crashes_the_decoder_or_affects_its_neighbours(records, side):
    settings = load_settings({"fields.question": "q"})
    together, _ = decode(records, side, settings)
    alone = [decode([record], side, settings)[0] for record in records]
    assert reasons_of(together) == [reasons_of(built)[0] for built in alone]
    for row, built in zip(together.rows, alone, strict=True):
        assert (row["key"], row["time"]) == (built.rows["key"][0], built.rows["time"][0])
    if side == "predictions":
        p = together.rows["p"][together.reasons == 0]
        assert np.all((p >= 0) & (p <= 1))


@given(OBJECTS)
def test_every_object_is_emitted_with_its_fields_unchanged(record):
    output = output_of(json.dumps(record).encode())[1]
    assert output == record | {"calibrated_probability": output["calibrated_probability"], "calibrator_version": 3}
