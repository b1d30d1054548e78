"""The probability in a model's answer. An answer that could mean two things is unparsable, never guessed at."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from monitor.errors import UsageError
from monitor.records.fields import sources
from monitor.records.values import ProbabilityParser
from monitor.retest.fixtures import PLAIN_NAMES, json_or_text
from monitor.settings import Settings

_NUMBER = r"-?(?:\d+(?:\.\d+)?|\.\d+)(?:e-?\d+)?(?:\s?%)?(?![\w%]|[.,]\d|\s?(?:[-–/]|to|or|in|out of)\s?\.?\d)"
_LABEL = r"(?:probability|confidence)(?:[\s:=*\"']|is\b|of\b){1,12}"
_HEDGE = r"^(?:about|around|roughly|approximately|~)\s*"
END_OF_REASONING = "</think>"


class Answer(NamedTuple):
    probability: float | None
    prompt: str = ""  # the hash that a command says it used


class AnswerReader:
    def __init__(self, settings: Settings, pattern: str | None = None) -> None:
        self._parser = ProbabilityParser(settings.probability)
        mapped = sources(settings, "predictions")
        self._fields = {
            role: (*(part.name for part in mapped.get(role, ())), *PLAIN_NAMES[role])
            for role in ("probability", "prompt")
        }
        words = map(re.escape, sorted(settings.probability.labels, key=len, reverse=True))
        value = "|".join((_NUMBER, *(rf"{word}\b" for word in words)))
        self._labelled = re.compile(f"{_LABEL}({value})", re.IGNORECASE)
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except re.error as error:
            raise UsageError(f"--pattern is not a regular expression: {error}") from None
        if self._pattern and self._pattern.groups != 1:
            raise UsageError("--pattern needs exactly one group, around the confidence")

    def read(self, text: str) -> Answer:
        text = text.rpartition(END_OF_REASONING)[2].strip()
        value = json_or_text(text.strip("`").removeprefix("json"))
        prompt = _field(value, self._fields["prompt"])
        if self._pattern:
            p = self._only(self._pattern.findall(text)[-1:])
        elif isinstance(value, str):
            p = self._only([re.sub(_HEDGE, "", text.rstrip(".").strip("*\"'"), flags=re.IGNORECASE)])
            if p is None:
                p = self._only(self._labelled.findall(text))
        else:
            stated = _field(value, self._fields["probability"])
            p = self._only([value if stated is None else stated])  # else it may be log-probabilities itself
        return Answer(p, prompt if isinstance(prompt, str) else "")

    def _only(self, candidates: list[Any]) -> float | None:
        found = set(map(self._parser.one, candidates))
        return p if len(found) == 1 and 0 <= (p := found.pop()) <= 1 else None


def _field(document: Any, paths: tuple[str, ...]) -> Any:
    for path in paths:
        value = document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        if value is not None:
            return value
    return None
