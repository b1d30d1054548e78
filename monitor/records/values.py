"""What a probability, an outcome and a time may look like. Nothing is clipped or guessed."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.errors import UsageError
from monitor.records.columns import Coded, Column, any_text, as_list, by_distinct
from monitor.settings import DAY_MS, OutcomeSettings, ProbabilitySettings
from monitor.sums.history import EXECUTED, EXECUTION_UNKNOWN, NOT_EXECUTED

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_TRUTH = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}

UNREADABLE = math.inf  # a probability that is there but is not a number; an absent one is NaN
ANNULLED, UNRESOLVED, BAD_OUTCOME = 2, 3, 4
NO_TIME, BAD_TIME = -(2**63), -(2**63) + 1

FIRST_MS, LAST_MS = -30_610_224_000_000, 253_402_214_400_000  # the years 1000 to 9999
_SECONDS_BELOW = 1e11  # as seconds this is the year 5138, as milliseconds 1973
_ROUNDING_MS = 5e-4  # above the error of a float, and below a microsecond
_LONGEST_DATE = len("2020-01-31")
_UTC_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(Z|\+00:00)", re.ASCII)
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)


def _word(value: Any) -> str:
    return "" if value is None else any_text(value).strip().casefold()


class ProbabilityParser:
    """Numbers, percentages, labels, ordinals and candidate-token log-probabilities, as P(outcome = 1).

    The result is NaN where the value is absent and UNREADABLE where it is nonsense. The caller checks the range.
    """

    def __init__(self, settings: ProbabilitySettings) -> None:
        self._percent = settings.scale == "percent"
        self._labels = {_word(label): p for label, p in settings.labels.items()}
        self._ordinal = any(label.lstrip("-").isdigit() for label in self._labels)
        self._tokens = {_word(token): 0 for token in settings.negative_tokens}
        self._tokens |= {_word(token): 1 for token in settings.positive_tokens}

    def column(self, column: Column) -> Floats:
        if isinstance(column, Coded):
            return by_distinct(column, self.one, np.float64)
        if isinstance(column, np.ndarray) and column.dtype == np.float32:
            column = column.astype(str).astype(np.float64)  # 0.9, not 0.89999998
        is_numeric = column.dtype.kind in "iuf" if isinstance(column, np.ndarray) else set(map(type, column)) == {float}
        if is_numeric and not self._ordinal:
            numbers = np.asarray(column, np.float64) / (100 if self._percent else 1)
            numbers[numbers == -math.inf] = UNREADABLE
            return numbers
        return np.array(list(map(self.one, as_list(column))), np.float64)

    def one(self, value: Any) -> float:
        if isinstance(value, Mapping | list):
            return self._from_log_probabilities(value)
        word = _word(value)
        if word in self._labels:
            return self._labels[word]
        if word in MISSING_WORDS or value != value:
            return math.nan
        if self._ordinal and word.isdigit():
            return UNREADABLE  # an ordinal 1 that the table lacks is not certainty
        try:
            number = float(word.removesuffix("%"))
        except ValueError:
            return UNREADABLE
        if not math.isfinite(number):
            return UNREADABLE
        return number / 100 if self._percent or word.endswith("%") else number

    def _from_log_probabilities(self, candidates: Mapping[Any, Any] | list[Any]) -> float:
        """The positive tokens' share of the candidates: {token: logprob}, or a list of {token, logprob}."""
        mass = [0.0, 0.0]
        try:
            if isinstance(candidates, list):
                candidates = {entry["token"]: entry["logprob"] for entry in candidates}
            for token, log_probability in candidates.items():
                if (side := self._tokens.get(_word(token))) is not None and log_probability is not None:
                    if isinstance(log_probability, bool) or not log_probability <= 1e-4:  # servers round up from 0
                        return UNREADABLE
                    mass[side] += math.exp(log_probability)
        except (TypeError, KeyError, OverflowError):
            return UNREADABLE
        if all(mass):
            return mass[1] / sum(mass)
        if max(mass) < 0.5:
            return UNREADABLE  # one answer is unlisted and the other unlikely, so their ratio is unknown
        return min(mass[1], 1.0) or max(1 - mass[0], 0.0)


class OutcomeParser:
    """0, 1, ANNULLED, UNRESOLVED or BAD_OUTCOME."""

    def __init__(self, settings: OutcomeSettings) -> None:
        configured: dict[str, int] = {}
        for code, words in ((0, settings.negative), (1, settings.positive), (ANNULLED, settings.annulled)):
            for word in map(_word, words):
                if configured.setdefault(word, code) != code:
                    raise UsageError(f"setting outcome: {word!r} is given two meanings")
        self._codes = dict.fromkeys(MISSING_WORDS, UNRESOLVED) | _TRUTH | configured

    def column(self, column: Column) -> Ints:
        return by_distinct(column, self.one, np.int64)

    def one(self, value: Any) -> int:
        return self._codes.get(_word(value), BAD_OUTCOME)


def execution_of(value: Any) -> int:
    """An unreadable flag is no reason to lose the pair, so it counts as unknown."""
    return {1: EXECUTED, 0: NOT_EXECUTED, None: EXECUTION_UNKNOWN}[_TRUTH.get(_word(value))]


def parse_times(column: Column, date_offset_ms: int = 0) -> Ints:
    """Epoch milliseconds, NO_TIME or BAD_TIME. `date_offset_ms` says which moment of its day a bare date means."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        offset = date_offset_ms if column.dtype == "datetime64[D]" else 0
        return _checked(np.where(np.isnat(column), np.nan, column.astype("datetime64[ms]").astype(np.int64) + offset))
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        return _checked(_epoch_ms(column.astype(np.float64)))
    if not isinstance(column, Coded) and (whole := _times_of_one_kind(column)) is not None:
        return _checked(whole)
    return _checked(by_distinct(column, lambda value: _time_ms(value, date_offset_ms), np.float64))


def _times_of_one_kind(values: Any) -> Floats | None:
    """The quick way, for columns that are all numbers or all ISO text with a zone."""
    with suppress(TypeError, ValueError, OverflowError):
        if type(values[0]) is str:
            if (stamps := _utc_texts_of_one_width(values)) is not None:
                return stamps
            moments = list(map(datetime.fromisoformat, values))
            if all(map(attrgetter("tzinfo"), moments)):
                return np.floor(
                    np.fromiter(map(datetime.timestamp, moments), np.float64, len(values)) * 1000 + _ROUNDING_MS
                )
        elif set(map(type, values)) <= {int, float}:
            return _epoch_ms(np.array(values, np.float64))
    return None


def _utc_texts_of_one_width(values: list[str]) -> Floats | None:
    """Times as one program writes them: the first one's shape, with other digits. numpy reads those in place."""
    first, text = _UTC_TIME.fullmatch(values[0]), "\n".join([*values, ""]).encode()
    if not first:
        return None
    line = text[: first.end() + 1]
    if text.translate(_DIGITS_AS_ZERO) != line.translate(_DIGITS_AS_ZERO) * len(values):
        return None
    if text.count(line[first.start(1) :]) != len(values):
        return None  # some have another offset
    without_zone = np.ndarray(len(values), f"S{first.start(1)}", text, strides=(len(line),))
    return without_zone.astype("datetime64[ms]").astype(np.float64)


def _time_ms(value: Any, date_offset_ms: int) -> float:
    if type(value) in (int, float, Decimal, datetime, date):
        value = str(value)
    if not isinstance(value, str):
        return math.nan if value is None else math.inf
    text = value.strip()
    if text.casefold() in MISSING_WORDS:
        return math.nan
    with suppress(ValueError):
        return float(_epoch_ms(np.array(float(text))))
    try:
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC"))
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return math.inf
    return math.floor(seconds * 1000 + _ROUNDING_MS) + (date_offset_ms if len(text) <= _LONGEST_DATE else 0)


def _epoch_ms(numbers: Floats) -> Floats:
    """Seconds or milliseconds. A number like 20240131 is refused: as seconds it would be a day in 1970."""
    numbers = np.where((numbers >= 1000_01_01) & (numbers <= 9999_12_31), np.inf, numbers.clip(-1e18, 1e18))
    return np.floor(np.where(np.abs(numbers) < _SECONDS_BELOW, numbers * 1000 + _ROUNDING_MS, numbers))


def _checked(epoch_ms: Floats) -> Ints:
    valid = (epoch_ms >= FIRST_MS) & (epoch_ms <= LAST_MS)
    times = np.where(valid, epoch_ms, 0).astype(np.int64)
    if not valid.all():
        times[~valid] = np.where(np.isnan(epoch_ms[~valid]), NO_TIME, BAD_TIME)
    return times


END_OF_DAY_MS = DAY_MS - 1
