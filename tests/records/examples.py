"""Records for tests, and the messages that CASES of bad input are made of."""

import json


def prediction(id_, p=0.7, **fields):
    return {"run_id": id_, "predicted_probability": p, **fields}


def outcome(id_, y=1, **fields):
    return {"run_id": id_, "outcome_at_horizon": y, **fields}


def encoded(record):
    return record if record is None or isinstance(record, bytes) else json.dumps(record).encode()


# Each message with the reason for which it is refused.
GOOD_AND_BAD = [
    (prediction("first"), ""),
    (b"", "empty"),
    (None, "empty"),
    (b"{bad", "not_json"),
    (b"[]", "not_an_object"),
    (prediction("nan", "NaN"), "bad_probability"),
    (prediction("negative", -0.15), "probability_out_of_range"),
    (prediction("percent", 78), "probability_out_of_range"),
    (prediction("boolean", True), "bad_probability"),
    ({"predicted_probability": 0.5}, "missing_id"),
    (prediction("last"), ""),
]

# Values that producers write and a strict JSON parser refuses, or cannot hold.
ODD_VALUES = {
    "nan": b"NaN",
    "infinities": b"[Infinity, -Infinity]",
    "printf": b"[nan, -nan, inf, -inf, +Inf]",
    "cut emoji": b'"up \\ud83d"',
    "low surrogate": b'"\\ude00 \\\\ud83d"',
    "latin-1": b'"caf\xe9"',
    "cut utf-8": b'{"\xf0\x9f": "\xed\xa0\xbd"}',
    "control characters": b'"a\tb\nc\x00"',
    "bad escapes": b'"C:\\dir \\\xe9 \\u12"',
    "huge float": b"-1e999",
    "huge integer": b"9" * 5000,
    "deep": b'[{"a":' * 1000 + b'"]"' + b"}]" * 1000,
}
