"""Columns of raw values into the fixed-width rows that the stages work on, with a reason for each row refused."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from monitor.arrays import Array, Ints, Mask
from monitor.records import times, values
from monitor.records.columns import Column, Hashed, any_text, as_list, by_distinct, coded, id_text, rows_of
from monitor.records.guard import guarded
from monitor.settings import HOUR_MS, MINUTE_MS, Settings
from monitor.sums.history import EXECUTION_UNKNOWN

DEFAULT_STREAM = "default"
LONGEST_TEXT = 200

# What the join keeps about any row: the 128-bit hash of its key; when it last moved, in epoch seconds of Kafka
# time; its sampling level; its state; whether it was acted on; and whether its time was stated or is Kafka's.
_SHARED = [
    *[("key", "<u8"), ("key_low", "<u8"), ("updated_s", "<u4"), ("level", "<u2")],
    *[("state", "u1"), ("execution", "u1"), ("stated", "?")],
]
FORECAST = np.dtype(
    [*_SHARED, ("ident", "<u8"), ("time", "<i8"), ("p", "<f8"), ("served", "<f4"), ("label", "<u4"), ("entity", "<u4")]
)
OUTCOME = np.dtype([*_SHARED, ("time", "<i8"), ("y", "u1")])

REASONS = (
    *("", "empty", "too_large", "not_json", "not_an_object", "undecodable"),
    *("missing_id", "bad_id", "missing_probability", "bad_probability", "probability_out_of_range"),
    *("bad_time", "future_time", "bad_outcome", "extra_cells", "internal_error"),
)
REASON = {name: code for code, name in enumerate(REASONS)}


Columns = Mapping[str, Any]  # role to Column, or to Hashed for id and question


class Label(NamedTuple):
    stream: str
    pool: str
    model: str
    prompt: str
    segment: str


@dataclass
class Rows:
    """One row for each record, refused or not. `reasons` indexes REASONS, and 0 means accepted."""

    rows: Array
    reasons: Array
    labels: Sequence[Label] = ()

    def refuse(self, which: Mask, reason: str) -> None:
        """The first reason stands."""
        if which.any():
            self.reasons[which & (self.reasons == 0)] = REASON[reason]


class RowBuilder:
    """`columns` maps roles to columns; an absent role is left out. `stamps` stand in for unstated times."""

    def __init__(self, settings: Settings) -> None:
        self._probability = values.ProbabilityParser(settings.probability)
        self._outcome = values.OutcomeParser(settings.outcome)
        # Clocks differ by minutes, and a local date can be 14 hours ahead of UTC.
        self._lead_allowed_ms = min(max(settings.time.step, 5 * MINUTE_MS), 15 * HOUR_MS)

    def forecasts(self, columns: Columns, stamps: Ints, now_ms: int) -> Rows:
        """A refused probability is NaN. A row refused for another reason keeps its probability, to be served."""
        return _guarded(partial(self._forecasts, now_ms=now_ms), columns, stamps)

    def outcomes(self, columns: Columns, stamps: Ints) -> Rows:
        """`y` is 0, 1, ANNULLED or UNRESOLVED. A bare date of resolution means the end of that day."""
        return _guarded(self._outcomes, columns, stamps)

    def _forecasts(self, columns: Columns, stamps: Ints, now_ms: int) -> Rows:
        built, ids = _keyed(FORECAST, columns, len(stamps))
        rows = built.rows
        p = self._probability.column(columns["probability"])
        valid = (p >= 0) & (p <= 1)
        if not valid.all():
            built.refuse(np.isnan(p), "missing_probability")
            built.refuse(p == values.UNREADABLE, "bad_probability")
            built.refuse(~valid, "probability_out_of_range")
        rows["p"] = rows["served"] = np.where(valid, p + 0.0, np.nan)  # adding 0.0 turns -0.0 into 0.0
        _set_times(built, columns.get("time"), stamps, times.Dialect())
        built.refuse(rows["time"] > now_ms + self._lead_allowed_ms, "future_time")
        codes, built.labels = _labels(columns, len(stamps))
        rows["label"] = codes
        streams = np.array([xxh3_64_intdigest(label.stream.encode()) for label in built.labels], np.uint64)
        rows["ident"] = ids ^ streams[codes]
        if "question" in columns:
            rows["ident"] ^= rows["key"] * (rows["key_low"] != ids)
        if "entity" in columns:
            rows["entity"] = by_distinct(columns["entity"], _entity_hash, np.uint32)
        return built

    def _outcomes(self, columns: Columns, stamps: Ints) -> Rows:
        built, _ = _keyed(OUTCOME, columns, len(stamps))
        built.rows["y"] = y = by_distinct(columns["outcome"], self._outcome.one, np.int64)
        built.refuse(y == values.BAD_OUTCOME, "bad_outcome")
        _set_times(built, columns.get("resolved"), stamps, times.Dialect(ends_day=True))
        return built


def _guarded(build: Callable[[Columns, Ints], Rows], columns: Columns, stamps: Ints) -> Rows:
    def work(rows: slice) -> Rows:
        if rows == slice(0, len(stamps)):
            return build(columns, stamps)
        return build({role: rows_of(column, rows) for role, column in columns.items()}, stamps[rows])

    def refused(rows: slice) -> Rows:
        blank = build({role: [None] for role in columns}, stamps[rows])
        blank.reasons[:] = REASON["internal_error"]
        return blank

    return guarded(len(stamps), work, refused, _concatenated)


def _concatenated(parts: list[Rows]) -> Rows:
    labels: list[Label] = []
    for part in parts:
        if part.labels:
            part.rows["label"] += len(labels)
            labels += part.labels
    rows = np.concatenate([part.rows for part in parts])
    return Rows(rows, np.concatenate([part.reasons for part in parts]), labels)


def _keyed(dtype: np.dtype[Any], columns: Columns, size: int) -> tuple[Rows, Array]:
    """Rows with their join key and execution state, and 64 bits of each id's hash."""
    ids, reasons = _checked_keys(columns["id"] if "id" in columns else [None] * size)
    rows = np.zeros(size, dtype)
    rows["key"] = ids.high
    rows["key_low"] = ids.low
    if "question" in columns:
        questions, question_reasons = _checked_keys(columns["question"])
        is_asked = question_reasons != REASON["missing_id"]
        np.copyto(rows["key"], questions.high, where=is_asked)
        np.copyto(rows["key_low"], questions.low, where=is_asked)
        # An outcome needs only its question.
        reasons = np.where(is_asked & ((reasons == 0) | (dtype == OUTCOME)), question_reasons, reasons)
    executed = columns.get("executed")
    rows["execution"] = EXECUTION_UNKNOWN if executed is None else by_distinct(executed, values.execution_of, int)
    return Rows(rows, reasons), ids.low


def _checked_keys(column: Column | Hashed) -> tuple[Hashed, Array]:
    """The hashes of ids or questions, and a reason for each one that is absent or cannot be one."""
    if not isinstance(column, Hashed):
        ids = as_list(column)
        try:
            column = hashed(ids)
        except TypeError:  # not all are text
            if set(map(type, ids)) == {int}:
                return _checked_keys(list(map(str, ids)))
            keys, reasons = _checked_keys([id_text(value) or "" for value in ids])
            for row in np.flatnonzero(reasons).tolist():
                reasons[row] = REASON["missing_id" if ids[row] in (None, "") or ids[row] != ids[row] else "bad_id"]
            return keys, reasons
    return column, (column.high == 0) * np.uint8(REASON["missing_id"])


def hashed(texts: Iterable[str]) -> Hashed:
    high, low = np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, texts))), "<u8").reshape(-1, 2).T
    is_there = high != int.from_bytes(xxh3_128_digest(b"")[:8], "little")
    return Hashed(high * is_there, low * is_there)


def mixed(words: Array) -> Array:
    """A one-to-one scramble of 64-bit words."""
    words = (words ^ (words >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> 29)) * np.uint64(0xBF58476D1CE4E5B9)
    scrambled: Array = words ^ (words >> 32)
    return scrambled


def _set_times(built: Rows, column: Column | None, stamps: Ints, dialect: times.Dialect) -> None:
    if column is None or not len(stamps):
        built.rows["time"] = stamps
        return
    epoch_ms = times.parse_times(column, dialect)
    built.rows["stated"] = stated = epoch_ms > times.BAD_TIME
    built.rows["time"] = np.where(stated, epoch_ms, stamps)
    built.refuse(epoch_ms == times.BAD_TIME, "bad_time")


def text_of(value: Any) -> str:
    """A name as it is shown. A long one is cut, and its hash keeps it apart from others."""
    text = "" if value is None else any_text(value).strip()
    if len(text) > LONGEST_TEXT:
        return f"{text[: LONGEST_TEXT - 17]}…{xxh3_64_intdigest(text.encode()):016x}"
    return text


def _entity_hash(value: Any) -> int:
    text = value if type(value) is str else text_of(value)
    return xxh3_64_intdigest(text.encode()) >> 32 or 1 if text else 0


def _labels(columns: Columns, size: int) -> tuple[Ints, list[Label]]:
    """Each row's index into the distinct combinations of the label roles."""
    parts = {role: coded(columns[role]) for role in Label._fields if role in columns}
    codes, first = np.zeros(size, np.int64), np.zeros(min(size, 1), np.int64)
    for part in parts.values():
        if len(part.distinct) > 1:
            is_first_to_vary = len(first) == 1
            combined = codes * len(part.distinct) + part.codes
            codes = combined if is_first_to_vary else np.unique(combined, return_inverse=True)[1]
            first = np.zeros(codes.max(initial=-1) + 1, np.int64)
            first[codes] = np.arange(size)
    texts = []
    for role in Label._fields:
        if role in parts:
            used = parts[role].codes[first].tolist()
            names = {code: text_of(parts[role].distinct[code]) for code in set(used)}
            texts.append(list(map(names.__getitem__, used)))
        else:
            texts.append([""] * len(first))
    texts[0] = [stream or DEFAULT_STREAM for stream in texts[0]]
    texts[1] = [pool or stream for pool, stream in zip(texts[1], texts[0], strict=True)]
    return codes, list(map(Label._make, zip(*texts, strict=True)))
