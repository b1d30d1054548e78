"""Columns of raw values into the fixed-width rows that the stages work on, with a reason for each row refused."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from monitor.arrays import Array, Ints, Mask
from monitor.records import values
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


Columns = Mapping[str, Any]  # role to Column, or to Hashed for id, question and entity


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
        _set_times(built, columns.get("time"), stamps, 0)
        built.refuse(rows["time"] > now_ms + self._lead_allowed_ms, "future_time")
        codes, built.labels = _labels(columns, len(stamps))
        rows["label"] = codes
        streams = np.array([xxh3_64_intdigest(label.stream.encode()) for label in built.labels], np.uint64)
        rows["ident"] = ids ^ streams[codes]
        if "question" in columns:
            rows["ident"] ^= rows["key"] * (rows["key_low"] != ids)
        if isinstance(entity := columns.get("entity"), Hashed):
            rows["entity"] = entity.hashes[:, 0] >> 32
        elif entity is not None:
            rows["entity"] = by_distinct(entity, _entity_hash, np.uint32)
        return built

    def _outcomes(self, columns: Columns, stamps: Ints) -> Rows:
        built, _ = _keyed(OUTCOME, columns, len(stamps))
        built.rows["y"] = y = self._outcome.column(columns["outcome"])
        built.refuse(y == values.BAD_OUTCOME, "bad_outcome")
        _set_times(built, columns.get("resolved"), stamps, values.END_OF_DAY_MS)
        return built


def _guarded(build: Callable[[Columns, Ints], Rows], columns: Columns, stamps: Ints) -> Rows:
    def work(rows: slice) -> Rows:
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
    built = Rows(np.zeros(size, dtype), np.zeros(size, np.uint8))
    ids, id_reasons = _hashed(columns["id"] if "id" in columns else [None] * size)
    keys = ids
    if "question" in columns:
        questions, question_reasons = _hashed(columns["question"])
        absent = question_reasons == REASON["missing_id"]
        keys = np.where(absent[:, None], ids, questions)
        if dtype == OUTCOME:  # an outcome needs only its question
            id_reasons[~absent] = 0
        id_reasons = np.where(absent | (id_reasons > 0), id_reasons, question_reasons)
    built.reasons[:] = id_reasons
    built.rows["key"], built.rows["key_low"] = keys.T
    executed = columns.get("executed")
    built.rows["execution"] = EXECUTION_UNKNOWN if executed is None else by_distinct(executed, values.execution_of, int)
    return built, ids[:, 1]


def _hashed(column: Column | Hashed) -> tuple[Array, Array]:
    if isinstance(column, Hashed):
        return column.hashes, (column.hashes[:, 0] == 0) * np.uint8(REASON["missing_id"])
    ids = as_list(column)
    with suppress(TypeError):  # not all are text
        hashes = _hashes_of(ids)
        return hashes, (hashes[:, 0] == _HASH_OF_NOTHING) * np.uint8(REASON["missing_id"])
    reasons = np.zeros(len(ids), np.uint8)
    if set(map(type, ids)) == {int}:
        return _hashes_of(map(str, ids)), reasons
    texts = list(map(id_text, ids))
    for row, (value, text) in enumerate(zip(ids, texts, strict=True)):
        if text is None:
            reasons[row] = REASON["missing_id" if value in (None, "") or value != value else "bad_id"]
    return _hashes_of([text or "" for text in texts]), reasons


def _hashes_of(texts: Iterable[str]) -> Array:
    return np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, texts))), "<u8").reshape(-1, 2)


_HASH_OF_NOTHING = _hashes_of([""])[0, 0]


def mixed(words: Array) -> Array:
    """A one-to-one scramble of 64-bit words."""
    words = (words ^ (words >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> 29)) * np.uint64(0xBF58476D1CE4E5B9)
    scrambled: Array = words ^ (words >> 32)
    return scrambled


def _set_times(built: Rows, column: Column | None, stamps: Ints, date_offset_ms: int) -> None:
    if column is None or not len(stamps):
        built.rows["time"] = stamps
        return
    times = values.parse_times(column, date_offset_ms)
    built.rows["stated"] = stated = times > values.BAD_TIME
    built.rows["time"] = np.where(stated, times, stamps)
    built.refuse(times == values.BAD_TIME, "bad_time")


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
            _, codes = np.unique(codes * len(part.distinct) + part.codes, return_inverse=True)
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
