"""Records that a strict parser refuses, and records made to stop a stage."""

import json
from codecs import BOM_UTF8

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.errors import UnavailableError
from monitor.records import lenient, times
from monitor.records.fields import DEFAULT_FIELDS
from monitor.records.messages import with_output_fields
from monitor.settings import DAY_MS, load_settings
from tests.driver import Driver, decode, reasons_of
from tests.records.examples import ODD_VALUES, outcome, prediction

ADDED = b'"calibrated_probability":0.5,"calibrator_version":3}'
ODD = pytest.mark.parametrize("odd", ODD_VALUES.values(), ids=ODD_VALUES)


def emitted(*records, settings=None):
    built, decoded = decode(records, settings=settings)
    assert not decoded.reasons.any()
    rewrite = sorted({*np.flatnonzero(built.reasons).tolist(), *decoded.has_output_fields})
    return list(with_output_fields(decoded.objects, built.rows["p"].copy(), np.full(len(records), 3), rewrite))


@ODD
def test_a_field_with_no_role_keeps_nothing_from_the_output_or_the_join(odd):
    start = b'{"run_id": 1, "x": %s , "predicted_probability":0.50' % odd
    assert emitted(start + b"}", BOM_UTF8 + start + b"}") == [start + b"," + ADDED] * 2
    driver = Driver().predictions(prediction(0), start + b"}", prediction(2))
    driver.outcomes(outcome(0), b'{"x":%s,"run_id":1,"outcome_at_horizon":1}' % odd, outcome(2))
    assert driver.counts("joined") == (3,)


@ODD
def test_nor_does_one_beside_a_role_in_a_nested_object(odd):
    start = b'{"run_id":1,"result":{"x":%s,"score":0.5}' % odd
    assert emitted(start + b"}", settings=load_settings({"fields.probability": "result.score"})) == [
        start + b"," + ADDED
    ]


@ODD
def test_replacing_the_output_fields_keeps_every_other_byte(odd):
    kept = b' "x" : %s ,"x":{"calibrator_version":"},"}, "caf\xe9":1,"predicted_probability":0.50' % odd
    record = b'{"calibrated\\u005Fprobability":%s,%s,"calibrator_version": [1, 2] }\n' % (odd, kept)
    assert emitted(BOM_UTF8 + record) == [b"{" + kept + b"," + ADDED]


def test_the_last_of_two_fields_with_one_name_stands():
    twice = b'{"run_id":1,"predicted_probability":%s,"predicted_probability":0.5}'
    built, _ = decode([twice % b"0.1", twice % b"NaN", twice % b"1e999"])
    assert (built.rows["p"].tolist(), reasons_of(built)) == ([0.5] * 3, [""] * 3)


@pytest.mark.parametrize("odd", [b"NaN", b"Infinity", b"-Infinity", b"-1e999", b"9" * 5000, b'{"Yes":-0.1,"No":NaN}'])
def test_a_probability_that_is_not_finite_is_bad_and_emitted_with_null(odd):
    record = b'{"run_id":1,"predicted_probability":%s}' % odd
    assert reasons_of(decode([record])[0]) == reasons_of(decode([record, None])[0])[:1] == ["bad_probability"]
    assert emitted(record) == [record[:-1] + b"," + ADDED.replace(b"0.5", b"null")]


def test_nan_is_absent_in_other_roles_and_minus_infinity_is_a_log_probability():
    nan, impossible = float("nan"), {"Yes": 0.0, "No": float("-inf")}
    built, _ = decode([prediction(1, impossible, stream=nan, asof_ts=nan), prediction(nan)])
    assert (reasons_of(built), built.rows["p"][0], built.labels[0].stream) == (["", "missing_id"], 1, "default")
    assert Driver().outcomes(outcome(1, nan)).counts("unresolved") == (1,)


def test_ids_and_names_that_are_not_text_join_and_stay_apart():
    ids = [b"caf\xe9", b"caf\xe8", b"\\ud83d", b"\\ud83e", b"\\ud83d\\ude00"]
    driver = Driver().predictions(*(b'{"run_id":"%s","stream":"%s","predicted_probability":1}' % (i, i) for i in ids))
    report = driver.outcomes(*(b'{"run_id":"%s","outcome_at_horizon":1,"x":NaN}' % i for i in ids)).report()
    assert report.counts.joined == 5
    assert set(report.streams) == {"caf\\xe9", "caf\\xe8", "\\ud83d", "\\ud83e", "😀"}


@pytest.mark.parametrize("rest", [b"NaN", b"NaN}}", b"NaN,}", b"nanny}", b'"cut}', b"[" * 5000 + b"}", b'"\\' * 50_000])
def test_a_broken_structure_is_still_not_json(rest):
    assert reasons_of(decode([b'{"run_id":1,"predicted_probability":0.5,"x":' + rest])[0]) == ["not_json"]


JSON = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text('ab"\\{}[],:\n😀é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a"\\,}'), inner, max_size=3),
)


@given(st.dictionaries(st.text(), JSON), st.sampled_from([None, 1]), st.booleans())
def test_the_lenient_reader_agrees_with_python_on_what_python_writes(record, indent, ensure_ascii):
    value = json.dumps(record, indent=indent, ensure_ascii=ensure_ascii).encode()
    assert lenient.read_value(value) == record
    assert [json.loads(b"{%s}" % member) for member in lenient.members(value)] == [{k: v} for k, v in record.items()]


def failing(monkeypatch, owner, name, error):
    """Makes a function fail on any argument that shows the word poison."""
    real = getattr(owner, name)

    def fail(*arguments):
        if "poison" in repr(arguments):
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, name, fail)


@pytest.mark.parametrize(("owner", "name"), [(lenient, "read_value"), (times, "parse_times")])
def test_an_unforeseen_exception_rejects_only_its_record(monkeypatch, caplog, owner, name):
    failing(monkeypatch, owner, name, ZeroDivisionError())
    poison = {"asof_ts": "poison", "outcome_resolved_ts": "poison", "x": float("nan")}
    records = [prediction(i, stream=f"s{i}", **(poison if i in (2, 5) else {})) for i in range(7)]
    records[6]["calibrator_version"] = 1
    built, decoded = decode(records)
    assert reasons_of(built) == ["", "", "internal_error", "", "", "internal_error", ""]
    streams = [built.labels[label].stream for label in built.rows["label"][built.reasons == 0]]
    assert (streams, decoded.has_output_fields) == (["s0", "s1", "s3", "s4", "s6"], [6])
    assert "ZeroDivisionError" in caplog.text
    driver = Driver().predictions(*records).outcomes(outcome(0), outcome(1, **poison), outcome(6))
    assert driver.counts("joined", "rejected") == (2, {"internal_error": 3})


@pytest.mark.parametrize(("owner", "name"), [(lenient, "read_value"), (times, "parse_times")])
@pytest.mark.parametrize("error", [UnavailableError, MemoryError])
def test_a_failure_that_is_not_the_records_passes_the_guard(monkeypatch, owner, name, error):
    failing(monkeypatch, owner, name, error())
    with pytest.raises(error):
        decode([prediction(1), prediction(2, asof_ts="poison", x=float("nan"))])


EDGE_TIMES = [b"%d" % ms for ms in (times.FIRST_MS, times.LAST_MS, 0, -1, 2**63, -(10**11), 10**11 - 1)]
EDGE_TIMES += [b'"1000-01-01"', b'"9999-12-30"', b'"9999-12-31T00:00:00Z"', b'"0001-01-01T00:00:00Z"', b'"2025-06-14"']
EDGE_VALUES = [value for value in ODD_VALUES.values() if len(value) < 10_000]
EDGE_VALUES += [b"0", b"1", b"5e-324", b"true", b"null", b'""', b'"\\u0000"', b'"(other)"', b"1" + b"0" * 400, b"{}"]
EDGE_VALUES += [b'"%s"' % (b"\\ud83d" * 300), b"[1%s]" % (b"0" * 4200), b'[{"token":[],"logprob":{}}]']
TIMES = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(["asof_ts", "outcome_resolved_ts"], st.sampled_from(EDGE_TIMES))
)
ROLES = st.dictionaries(
    st.sampled_from([*filter(None, DEFAULT_FIELDS.values()), "q"]), st.sampled_from(EDGE_VALUES), max_size=2
)
MODES = [
    {},
    {"time__step": "1m"},
    {"fields__question": "q", "fields__segment": "segment+ticker"},
    {"join__missing_outcome": 0, "join__horizon": "1d"},
]


@settings(max_examples=60)
@given(st.lists(st.tuples(TIMES, ROLES), min_size=1, max_size=8), st.sampled_from(MODES), st.booleans())
def test_no_record_stops_the_join_the_judge_or_the_report(oddities, mode, outcomes_first):
    records = []
    for number, (dates, roles) in enumerate(oddities):
        fields = {"run_id": b"%d" % number, "predicted_probability": b"0.7", "outcome_at_horizon": b"1"} | dates | roles
        records.append(b"{%s}" % b",".join(b'"%s":%s' % (name.encode(), value) for name, value in fields.items()))
    driver = Driver(**mode).predictions(prediction("good", stream="good")).outcomes(outcome("good"))
    for send in (driver.outcomes, driver.predictions) if outcomes_first else (driver.predictions, driver.outcomes):
        send(*records).report()
    report = json.loads(msgspec.json.encode(driver.wait(100 * DAY_MS).report()))
    assert report["streams"]["good"]["overall"]["n"] == 1
    assert not {"internal_error", "not_json"} & set(report["counts"]["rejected"])
    assert len(emitted(*records)) == len(records)
