"""Accepted rows as plain JSON values, spelled so that the default settings and the user's both read them alike."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from monitor.arrays import Array, Ints
from monitor.records.columns import Coded, coded
from monitor.records.rows import DEFAULT_STREAM, Columns, Label, Rows, text_of
from monitor.records.values import ANNULLED, OutcomeParser
from monitor.settings import DAY_MS, MINUTE_MS, SECOND_MS, Settings

Values = dict[str, Sequence[Any]]  # by role, with None for absent


def plain_probabilities(rows: Array, settings: Settings) -> list[Any]:
    p: list[Any] = rows["p"].tolist()
    for row in np.flatnonzero(np.isnan(rows["p"])).tolist():
        p[row] = None
    if writes_percent(settings):
        return [None if value is None else f"{Decimal(repr(value)).scaleb(2):f}%" for value in p]
    return p


def writes_percent(settings: Settings) -> bool:
    """These settings would give a bare number another meaning."""
    return settings.probability.scale == "percent" or bool(settings.probability.labels)


def plain_labels(built: Rows, columns: Columns) -> dict[str, Coded]:
    """The stream, pool, model, prompt, segment and entity of forecasts, with None where absence would say the same."""
    found = {}
    for role in Label._fields:
        implied = [{"stream": DEFAULT_STREAM, "pool": label.stream}.get(role, "") for label in built.labels]
        texts = [getattr(label, role) for label in built.labels]
        if texts != implied:
            stated = [None if text == default else text for text, default in zip(texts, implied, strict=True)]
            found[role] = Coded(built.rows["label"], stated)
    if "entity" in columns:
        entities = coded(columns["entity"])
        names = [text if type(text) is str else text_of(text) or None for text in entities.distinct]
        found["entity"] = Coded(entities.codes, names)
    return found


def outcome_words(settings: Settings) -> dict[int, int | str]:
    """1 and 0, unless the settings give them other meanings."""
    parser, words = OutcomeParser(settings.outcome), settings.outcome
    candidates: list[int | str] = [0, 1, "false", "true", *words.negative, *words.positive, *words.annulled]
    return {code: word for word in reversed(candidates) if (code := parser.one(word)) <= ANNULLED}


def iso_times(epoch_ms: Ints) -> list[str]:
    """ISO 8601 in UTC, with milliseconds if any has some. It joins pieces from tables: numpy's own way is slow."""
    days, clock_ms = np.divmod(epoch_ms, DAY_MS)
    distinct, which = np.unique(days, return_inverse=True)
    minutes = clock_ms // MINUTE_MS
    seconds = clock_ms // SECOND_MS % 60
    pieces = [np.datetime_as_string(distinct.view("datetime64[D]")).astype("S10").take(which)]
    pieces += [_spelled("T%02d", minutes // 60), _spelled(":%02d", minutes % 60), _spelled(":%02d", seconds)]
    if (milliseconds := clock_ms % SECOND_MS).any():
        pieces.append(_spelled(".%03d", milliseconds))
    lines = np.rec.fromarrays([*pieces, np.full(len(days), b"Z\n")])
    return lines.tobytes().decode().splitlines()


def _spelled(template: str, numbers: Ints) -> Array:
    return np.array([template % number for number in range(numbers.max(initial=0) + 1)], "S").take(numbers)
