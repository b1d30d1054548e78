"""Held-out cases from before a drift, read from any file that `audit` reads."""

import json  # orjson refuses -Infinity, which models give as a log-probability
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from msgspec import Struct

from monitor.errors import UsageError
from monitor.files.database import Database, literal
from monitor.files.sources import BLANK, MALFORMED, Source, open_source
from monitor.records.fields import Side, sources
from monitor.records.values import OutcomeParser, ProbabilityParser
from monitor.settings import Settings

MAX_FIXTURES = 100_000
# Tried where a role is not mapped and its default field is absent.
PLAIN_NAMES = {"probability": ("confidence", "probability"), "outcome": ("outcome",), "prompt": ("prompt_hash",)}
_SIDE_OF_ROLE: dict[str, Side] = {"probability": "predictions", "outcome": "outcomes", "prompt": "predictions"}


class Fixture(NamedTuple):
    row: int  # from 1, not counting a header
    input: str  # an object or a list is its JSON text
    probability: float
    outcome: int
    prompt: str


class Problem(Struct, order=True):
    """Why a row is not in the test."""

    row: int
    text: str


def read_fixtures(path: str, settings: Settings, input_field: str) -> tuple[list[Fixture], list[Problem]]:
    probabilities, outcomes = ProbabilityParser(settings.probability), OutcomeParser(settings.outcome)
    fixtures, rejected = [], []
    for row, (soundness, text, stated, resolved, prompt) in enumerate(_rows(path, settings, input_field), 1):
        if soundness == BLANK:
            continue
        p, outcome = probabilities.one(json_or_text(stated)), outcomes.one(resolved)
        if soundness == MALFORMED:
            rejected.append(Problem(row, "the row is malformed"))
        elif not text.strip():
            rejected.append(Problem(row, "no input"))
        elif not 0 <= p <= 1:
            rejected.append(Problem(row, f"{stated[:40]!r} is not a probability; see the probability.* settings"))
        elif outcome not in (0, 1):
            rejected.append(Problem(row, f"{resolved[:40]!r} is not a resolved outcome; see the outcome.* settings"))
        else:
            fixtures.append(Fixture(row, text, p, outcome, prompt))
    if not fixtures:
        reason = f": in row {rejected[0].row}, {rejected[0].text}" if rejected else ""
        raise UsageError(f"{path} holds no usable fixture{reason}")
    return fixtures, rejected


def json_or_text(text: str) -> Any:
    """The object or list that the text spells, or else the text."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _rows(path: str, settings: Settings, input_field: str) -> list[tuple[Any, ...]]:
    wanted = [input_field, *(name for role in PLAIN_NAMES for name in _names(settings, role))]
    with closing(Database()) as database:
        source = open_source(database, path, wanted)
        cell = source.find(input_field)
        if cell is None:
            raise _missing(source, input_field, "--input-field NAME")
        text = f"coalesce({cell.sql}, '')" if cell.type == "VARCHAR" else cell.text  # spaces are part of a prompt
        columns = ", ".join((source.soundness, text, *(_column(source, settings, role) for role in PLAIN_NAMES)))
        rows = database.fetch(source.name, f"SELECT {columns} FROM {source.table} LIMIT {MAX_FIXTURES + 1}")
    if len(rows) > MAX_FIXTURES:
        raise UsageError(f"{path} has more than {MAX_FIXTURES:,} rows; a few hundred fixtures are enough")
    return rows


def _is_mapped(settings: Settings, role: str) -> bool:
    return role in settings.fields or f"{_SIDE_OF_ROLE[role]}.{role}" in settings.fields


def _names(settings: Settings, role: str) -> Iterator[str]:
    yield from (part.name for part in sources(settings, _SIDE_OF_ROLE[role]).get(role, ()))
    if not _is_mapped(settings, role):
        yield from PLAIN_NAMES[role]


def _column(source: Source, settings: Settings, role: str) -> str:
    parts = sources(settings, _SIDE_OF_ROLE[role]).get(role, ())
    if len(parts) > 1 or (parts and parts[0].kind not in ("field", "const")):
        raise UsageError(f"retest takes {role} from one field or a constant")
    if not parts or parts[0].kind == "const":
        return literal(parts[0].name if parts else "")
    for name in _names(settings, role):
        if cell := source.find(name):
            return cell.text
    if role == "prompt" and not _is_mapped(settings, role):
        return literal("")
    raise _missing(source, parts[0].name, f"--field {role}=NAME")


def _missing(source: Source, name: str, flag: str) -> UsageError:
    return UsageError(f"{source.name} has no column {name}; it has {', '.join(source.columns)}. Name it with {flag}")
