"""Which of a file's columns play which role, and what to say when one is missing."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

from monitor.errors import UsageError
from monitor.files.database import literal
from monitor.files.delimited import plain_name
from monitor.files.sources import Cell, Source
from monitor.records.fields import DEFAULT_FIELDS, KEY_ROLES, SIDES, TIME_ROLES, Part, Side, separator_of, sources
from monitor.settings import Settings

PLAIN_NAMES = {role: name or role for role, name in DEFAULT_FIELDS.items()}
MOST_COLUMNS_LISTED = 40
# Only ever used to word a hint: a column is never given a role for its name alone.
_HINTS = {
    "probability": ("prob", "score", "confidence", "forecast", "pred"),
    "outcome": ("outcome", "actual", "label", "result", "target", "truth", "correct", "observed"),
    "time": ("time", "date", "day"),
    "id": ("id", "key"),
}


def is_export(source: Source) -> bool:
    return all(name in source.columns for role, name in PLAIN_NAMES.items() if role != "question")


def wanted_names(settings: Settings) -> set[str]:
    parts = [part for side in SIDES for parts in sources(settings, side).values() for part in parts]
    named = {name for part in parts if part.kind == "field" for name in (part.name, *part.name.split(","))}
    return named | set(PLAIN_NAMES.values())


class Roles:
    """The cells of one file. `probabilities` names the streams when several columns hold forecasts."""

    def __init__(self, source: Source, settings: Settings, sides: Sequence[Side], needed: Collection[str]) -> None:
        self._source = source
        self._is_outcomes_file = "predictions" not in sides
        self.cells: dict[str, Cell] = {}
        self.probabilities: dict[str, Cell] = {}
        mapped = {role: parts for side in reversed(sides) for role, parts in sources(settings, side).items()}
        if len(sides) > 1 and mapped["outcome"][0].kind == "const" and source.find(PLAIN_NAMES["outcome"]):
            mapped["outcome"] = (Part("field", PLAIN_NAMES["outcome"]),)  # the constant describes a topic
        missing = {}
        for role, parts in mapped.items():
            if role == "probability" and (several := self._several(parts)):
                self.probabilities = several
            elif cell := self._cell(role, parts):
                self.cells[role] = cell
            elif role in needed or _is_asked_for(role, parts):
                missing[role] = "+".join(part.name or "@key" for part in parts)
        if "question" in self.cells and (self._is_outcomes_file or not _is_asked_for("id", mapped.get("id", ()))):
            missing.pop("id", None)
        if missing:
            self._refuse({role: missing[role] for role in DEFAULT_FIELDS if role in missing})
        if "probability" in self.cells:
            self.probabilities = {"": self.cells.pop("probability")}
        for role in self.cells.keys() & {*TIME_ROLES, "id"} - set(needed):
            if not source.has_row(f"{self.cells[role].text} != ''"):
                del self.cells[role]

    def _several(self, parts: tuple[Part, ...]) -> dict[str, Cell]:
        """`--field probability=a,b` makes a stream of each column."""
        names = [name.strip() for name in parts[0].name.split(",")]
        if len(parts) > 1 or len(names) == 1 or parts[0].name in self._source.columns:
            return {}
        cells = {name: cell for name in names if (cell := self._source.find(name))}
        if lacking := [name for name in names if name not in cells]:
            self._refuse({"probability": lacking[0]})
        return cells

    def _cell(self, role: str, parts: tuple[Part, ...]) -> Cell | None:
        whole = "+".join(part.name for part in parts)
        if len(parts) > 1 and whole in self._source.columns:
            return self._source.columns[whole]
        cells = [cell for part in parts if (cell := self._part(part))]
        if len(cells) < len(parts):
            # A worker's settings may speak of keys and headers, which no file has, and an export has plain columns.
            is_for_kafka = is_export(self._source) or any(part.kind in ("key", "header") for part in parts)
            return self._source.find(PLAIN_NAMES[role]) if is_for_kafka else None
        if len(cells) == 1:
            return cells[0]
        texts = [f"nullif({cell.name}, '')" for cell in cells]
        separator = literal(separator_of(role))
        if role in KEY_ROLES:  # null unless all parts are there
            return Cell(f"({f' || {separator} || '.join(texts)})")
        return Cell(f"concat_ws({separator}, {', '.join(texts)})")

    def _part(self, part: Part) -> Cell | None:
        if part.kind == "const":
            return Cell(literal(part.name))
        return self._source.find(part.name) if part.kind == "field" else None

    def _refuse(self, missing: Mapping[str, str]) -> NoReturn:
        names = list(self._source.columns)
        listed = ", ".join(names[:MOST_COLUMNS_LISTED]) + (", …" if len(names) > MOST_COLUMNS_LISTED else "")
        hints = {role: self._likely_column(role) or "COLUMN" for role in missing}
        if "probability" in missing and "time" not in self.cells and (time := self._likely_column("time")):
            hints["time"] = time
        if self._is_outcomes_file:  # the other file has roles of the same names
            hints = {f"outcomes.{role}" if role in KEY_ROLES else role: name for role, name in hints.items()}
        flags = " ".join(f"--field {shlex.quote(f'{role}={name}')}" for role, name in hints.items())
        raise UsageError(
            f"{self._source.name} has no column {' or '.join(missing.values())}. Its columns are: {listed}. "
            f"Say which to use, for example: {flags}"
        )

    def _likely_column(self, role: str) -> str | None:
        free = [name for name, cell in self._source.columns.items() if cell not in self.cells.values()]
        return next((name for hint in _HINTS.get(role, (role,)) for name in free if hint in plain_name(name)), None)


def _is_asked_for(role: str, parts: tuple[Part, ...]) -> bool:
    """A column that the user named must be there, bar `executed`, which may come in either file."""
    named = bool(parts) and all(part.kind == "field" for part in parts) and parts[0].name != DEFAULT_FIELDS[role]
    return named and role != "executed"


def condition(source: Source, where: Mapping[str, Collection[object]]) -> str:
    """Rows in which each named column has one of its values. `1` also matches 1.0, and `true` matches True."""
    terms = ["true"]
    for name, allowed in where.items():
        cell = source.find(name)
        if cell is None:
            listed = ", ".join(source.columns)
            raise UsageError(f"--where: {source.name} has no column {name}. Its columns are: {listed}")
        options = []
        for value in (str(value).strip() for value in allowed):
            if value.lower() in ("true", "false"):
                options.append(f"lower({cell.text}) = {literal(value.lower())}")
            else:
                spellings = map(literal, (value, value + ".0", value.removesuffix(".0")))
                options.append(f"{cell.name} IN ({', '.join(spellings)})")
        terms.append(f"({' OR '.join(options) or 'false'})")
    return " AND ".join(terms)
