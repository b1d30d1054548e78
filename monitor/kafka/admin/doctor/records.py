"""Whether real records fit the settings."""

import reprlib
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from monitor.kafka.admin.doctor.findings import Finding, listed
from monitor.kafka.admin.doctor.sample import Sample
from monitor.records.columns import as_list
from monitor.records.fields import sources
from monitor.records.rows import REASONS
from monitor.report.wording import plural
from monitor.settings import Settings

_STRAY_SHARE = 0.05  # up to this share, bad records are strays and not a wrong setting
_ENOUGH_OUTCOMES = 200  # to remark that all of them are positive
# For each reason: the role whose value shows the fault, if any, and what mends it.
_MENDS = {
    "empty": ("", "Have the producer send a value with each record"),
    "too_large": ("", "Raise limits.record_size"),
    "internal_error": ("", "Report the traceback that is logged"),
    "not_json": ("", "Have the producer send JSON, or set input.format to avro, protobuf or json-schema"),
    "not_an_object": ("", "Have the producer send one object a record"),
    "undecodable": ("", "Check input.format, and that schema_registry.url is the producer's registry"),
    "missing_id": ("", "Name the field with --field {side}.id=FIELD, or use the record's key with id=@key"),
    "bad_id": ("id", "An id is text or an integer: name another field with --field {side}.id=FIELD"),
    "missing_probability": ("", "Name the field with --field probability=FIELD"),
    "bad_probability": ("probability", "Give words and ordinals their values: --set probability.labels.HIGH=0.8"),
    "probability_out_of_range": ("probability", "If these are percentages, set probability.scale=percent"),
    "bad_time": ("{time}", "Send ISO 8601 or epoch time, or use Kafka's timestamp with --field {time}="),
    "future_time": ("time", "Map time to when the forecast was made (--field time=FIELD), or mend the clock"),
    "bad_outcome": ("outcome", "List your words in outcome.positive, outcome.negative and outcome.annulled"),
}
_SHORT = reprlib.Repr()  # escapes what a terminal would act on
_SHORT.maxstring = _SHORT.maxother = 60


def check_records(settings: Settings, sample: Sample) -> Iterator[Finding]:
    reasons, columns = sample.built.reasons, sample.arrivals.decoded.columns
    accepted = int(np.count_nonzero(reasons == 0))
    if accepted:
        roles = [role for role in sources(settings, sample.side) if role in columns]
        yield Finding("ok", f"{sample.topic}: {accepted:,} of the newest {len(reasons):,} fit, with {listed(roles)}")
    for code in np.unique(reasons[reasons > 0]).tolist():
        yield _rejected(sample, code)
    if not accepted:
        return
    for role in sources(settings, sample.side):
        name = next((name for name in (f"{sample.side}.{role}", role) if name in settings.fields), None)
        is_optional_here = sample.side == "outcomes" and name in ("id", "executed")
        if name and role not in columns and not is_optional_here:
            text = f"{sample.topic}: no record has {settings.fields[name]}, which is mapped to {role}"
            yield Finding("warning", text, f"Mend --field {name}{_fields_of(sample, int(reasons.argmin()))}")
    yield from _outcomes(settings, sample) if sample.side == "outcomes" else _forecasts(settings, sample)


def check_join(predictions: Sample, outcomes: Sample) -> Iterator[Finding]:
    """Outcomes follow predictions by days, so only a sample of all the predictions shows that they do not join."""
    asked, answered = (sample.built.rows["key"][sample.built.reasons == 0] for sample in (predictions, outcomes))
    if joined := int(np.count_nonzero(np.isin(answered, asked))):
        yield Finding("ok", f"{joined:,} of {plural(len(answered), 'sampled outcome')} join a sampled prediction")
    elif predictions.is_whole and len(asked) and len(answered):
        text = f"no sampled outcome joins any prediction in {predictions.topic}"
        yield Finding("warning", text, "Map id, or question, to a value that both topics carry")


def _rejected(sample: Sample, code: int) -> Finding:
    rows, reason = np.flatnonzero(sample.built.reasons == code), REASONS[code]
    words = {"side": sample.side, "time": "time" if sample.side == "predictions" else "resolved"}
    role, mend = (text.format_map(words) for text in _MENDS.get(reason, ("", "")))
    row, columns = int(rows[-1]), sample.arrivals.decoded.columns
    record, size = sample.arrivals.records[row], len(sample.built.reasons)
    text = f"{sample.topic}: {len(rows):,} of the newest {size:,} would be rejected as {reason}"
    text += f", such as partition {record.partition()} offset {record.offset()}"
    if role in columns:
        text += f", where {role} is {_SHORT.repr(as_list(columns[role])[row])}"
    if reason.startswith("missing_"):
        mend += _fields_of(sample, row)
    elif reason == "not_json" and (record.value() or b"").startswith(b"\0"):
        mend = "It was written through a Schema Registry: set input.format and schema_registry.url"
    return Finding("problem" if len(rows) > _STRAY_SHARE * size else "warning", text, mend)


def _forecasts(settings: Settings, sample: Sample) -> Iterator[Finding]:
    rows = sample.built.rows[sample.built.reasons == 0]
    if (repeats := len(rows) - len(np.unique(rows["ident"]))) > _STRAY_SHARE * len(rows):
        text = f"{sample.topic}: {repeats:,} of {len(rows):,} repeat an id, and would count as duplicates"
        yield Finding("warning", text, "Map id to what is unique, such as two fields: --field id=ticker+asof_ts")
    streams = {label.stream for label in sample.built.labels}
    if len(streams) > min(settings.limits.streams, max(len(rows) / 2, 100)):
        text = f"{sample.topic}: {len(rows):,} predictions name {len(streams):,} streams"
        yield Finding("warning", text, f"A stream is one forecaster, and limits.streams is {settings.limits.streams:,}")


def _outcomes(settings: Settings, sample: Sample) -> Iterator[Finding]:
    accepted = np.flatnonzero(sample.built.reasons == 0)
    if not any(value is not None for value in as_list(sample.arrivals.decoded.columns["outcome"])):
        mend = f"Name the field with --field outcome=FIELD{_fields_of(sample, int(accepted[0]))}"
        yield Finding("problem", f"{sample.topic}: no record has an outcome, so nothing would be scored", mend)
    y = sample.built.rows["y"][accepted]
    if len(y) >= _ENOUGH_OUTCOMES and (y == 1).all() and settings.join.missing_outcome is None:
        mend = "If negatives are never reported, set join.missing_outcome=0 and join.horizon"
        yield Finding("warning", f"{sample.topic}: all {len(y):,} sampled outcomes are positive", mend)


def _fields_of(sample: Sample, row: int) -> str:
    with suppress(ValueError, msgspec.DecodeError, RecursionError):
        paths = []
        for name, value in msgspec.json.decode(sample.arrivals.decoded.objects[row], type=dict).items():
            paths += [f"{name}.{inner}" for inner in value] if isinstance(value, dict) and value else [name]
        return f"; the record has {listed([_SHORT.repr(path)[1:-1] for path in paths], 30) or 'no field'}"
    return ""
