"""Accepted rows as plain JSON values, spelled so that the default settings and the user's both read them alike."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np

from monitor.arrays import Array
from monitor.records.columns import as_list, id_text
from monitor.records.rows import DEFAULT_STREAM, Columns, Rows, text_of
from monitor.records.values import ANNULLED, OutcomeParser
from monitor.settings import Settings
from monitor.sums.history import EXECUTED, NOT_EXECUTED

Values = dict[str, Sequence[Any]]  # by role, with None for absent


def plain_forecasts(built: Rows, columns: Columns, settings: Settings) -> Values:
    rows = built.rows
    numbers = {"probability": plain_probabilities(rows, settings), "time": _iso(rows)}
    return {**_keys(columns), **_executed(rows, columns), **numbers, **_labels(built, columns)}


def plain_texts(built: Rows, columns: Columns) -> Values:
    """Only the roles of a forecast that are text."""
    return _keys(columns) | _labels(built, columns)


def plain_probabilities(rows: Array, settings: Settings) -> list[Any]:
    p: list[Any] = [None if value != value else value for value in rows["p"].tolist()]
    if writes_percent(settings):
        return [None if value is None else f"{Decimal(repr(value)).scaleb(2):f}%" for value in p]
    return p


def writes_percent(settings: Settings) -> bool:
    """These settings would give a bare number another meaning."""
    return settings.probability.scale == "percent" or bool(settings.probability.labels)


def _labels(built: Rows, columns: Columns) -> Values:
    found: Values = {}
    labels = built.rows["label"].tolist()
    for role in ("stream", "pool", "model", "prompt", "segment"):
        implied = [{"stream": DEFAULT_STREAM, "pool": label.stream}.get(role, "") for label in built.labels]
        texts = [getattr(label, role) for label in built.labels]
        if texts != implied:
            stated = [None if text == default else text for text, default in zip(texts, implied, strict=True)]
            found[role] = list(map(stated.__getitem__, labels))
    if "entity" in columns:
        found["entity"] = [text if type(text) is str else text_of(text) or None for text in as_list(columns["entity"])]
    return found


def plain_outcomes(built: Rows, columns: Columns, settings: Settings) -> Values:
    words = outcome_words(settings)
    outcomes = list(map(words.get, built.rows["y"].tolist()))
    return {**_keys(columns), **_executed(built.rows, columns), "outcome": outcomes, "resolved": _iso(built.rows)}


def as_records(columns: Values) -> Iterator[msgspec.Struct]:
    """Each row as something that msgspec writes as an object, leaving out what is absent."""
    names = {f"f{i}": name for i, name in enumerate(columns)}
    fields = [(field, Any, None) for field in names]
    return map(msgspec.defstruct("Record", fields, rename=names, omit_defaults=True, gc=False), *columns.values())


def outcome_words(settings: Settings) -> dict[int, int | str]:
    """1 and 0, unless the settings give them other meanings."""
    parser, words = OutcomeParser(settings.outcome), settings.outcome
    candidates: list[int | str] = [0, 1, "false", "true", *words.negative, *words.positive, *words.annulled]
    return {code: word for word in reversed(candidates) if (code := parser.one(word)) <= ANNULLED}


def _keys(columns: Columns) -> Values:
    return {role: list(map(id_text, as_list(columns[role]))) for role in ("id", "question") if role in columns}


def _executed(rows: Array, columns: Columns) -> Values:
    if "executed" not in columns:
        return {}
    return {"executed": list(map({EXECUTED: True, NOT_EXECUTED: False}.get, rows["execution"].tolist()))}


def _iso(rows: Array) -> list[str]:
    times = rows["time"].astype("datetime64[ms]")
    return list(np.datetime_as_string(times, "ms" if (rows["time"] % 1000).any() else "s", "UTC").tolist())
