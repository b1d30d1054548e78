"""What a probability and an outcome may look like. Nothing is clipped or guessed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from monitor.arrays import Floats
from monitor.errors import UsageError
from monitor.records.columns import Coded, Column, any_text, as_list, by_distinct
from monitor.settings import OutcomeSettings, ProbabilitySettings
from monitor.sums.history import EXECUTED, EXECUTION_UNKNOWN, NOT_EXECUTED

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "null", "none"})
_TRUTH = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}

UNREADABLE = math.inf  # a probability that is there but is not a number; an absent one is NaN
ANNULLED, UNRESOLVED, BAD_OUTCOME = 2, 3, 4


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
        if (isinstance(column, np.ndarray) or set(map(type, column)) == {float}) and not self._ordinal:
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

    def one(self, value: Any) -> int:
        return self._codes.get(_word(value), BAD_OUTCOME)


def execution_of(value: Any) -> int:
    """An unreadable flag is no reason to lose the pair, so it counts as unknown."""
    return {1: EXECUTED, 0: NOT_EXECUTED, None: EXECUTION_UNKNOWN}[_TRUTH.get(_word(value))]
