"""One pass over a source, giving batches of columns by role.

DuckDB splits the rows, reads plain numbers and hashes the texts, so that Python sees each distinct text once.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import orjson

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.errors import UsageError
from monitor.files.database import TryAgain, literal
from monitor.files.roles import Roles
from monitor.files.sources import BLANK, MALFORMED, Cell, Source
from monitor.files.spreadsheet import unguard
from monitor.records import lenient
from monitor.records.columns import Coded, Hashed, Texts, coded
from monitor.records.fields import KEY_ROLES, TIME_ROLES
from monitor.records.rows import hashed, mixed
from monitor.records.times import BAD_TIME, DateOrderError, Dialect, checked_ms, parse_times
from monitor.records.values import MISSING_WORDS, ProbabilityParser
from monitor.settings import DAY_MS, SECOND_MS, Settings

SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119 as a spreadsheet counts days; as epoch seconds, 1 January 1970
_NO_FRACTION = re.compile(r"^(\d+)[.,]0+$")
_DECIMAL_COMMA = re.compile(r"^(\d*),(\d+\s*%?)$")
_PIECE_ROWS = 1 << 15  # few enough to stay in the processor's cache
_BUCKETS = 1 << 14

Batch = dict[str, Any]  # arrays and Texts, by the names in the query


@dataclass
class Cells:
    """Rows that are not blank and pass the filter."""

    positions: Ints  # among all the source's rows
    malformed: Mask
    columns: dict[str, Any]  # times are parsed already, and ids and questions hashed
    probabilities: dict[str, Floats]  # parsed already, by the name of the stream that the column stands for
    keys: dict[str, list[str]]  # the ids and questions as text, if they were asked for


class Scan:
    def __init__(self, source: Source, roles: Roles, settings: Settings, condition: str = "true") -> None:
        self.source, self.roles = source, roles
        self.soundness = f"CASE WHEN {condition} THEN {source.soundness} ELSE {BLANK} END"
        self._date_order = settings.time.date_order
        self._probability = ProbabilityParser(settings.probability)
        self._has_labels = bool(settings.probability.labels)

    def batches(self, keep_keys: bool, hash_as_worker: bool) -> Iterator[Cells]:
        """Unless `hash_as_worker` is set, ids get DuckDB's hashes, which cost far less. Forecasts always have ids."""
        as_text = keep_keys or hash_as_worker
        query = self._query(as_text)
        done = 0
        while True:
            with suppress(TryAgain):  # with more memory, and from the start
                for positions, batch in self._pieces(query, done):
                    yield self._cells(batch, positions, as_text, hash_as_worker)
                    done = int(positions[-1]) + 1
                return

    def has_blank(self, role: str) -> bool:
        missing = ", ".join(map(literal, sorted(MISSING_WORDS)))
        return self.source.has_row(f"lower({self.roles.cells[role].text}) IN ({missing})")

    def _pieces(self, query: str, first: int) -> Iterator[tuple[Ints, Batch]]:
        """The rows from position `first` on that are not blank, and their positions."""
        start = 0
        with closing(self.source.database.stream(self.source.name, query)) as stream:
            for columns in stream:
                rows = np.flatnonzero(columns["_soundness"] != BLANK)
                rows = rows[rows >= first - start]
                for piece in np.array_split(rows, -(-len(rows) // _PIECE_ROWS)) if len(rows) else ():
                    chosen = slice(piece[0], piece[-1] + 1) if piece[-1] - piece[0] < len(piece) else piece
                    yield start + piece, {name[1:]: column[chosen] for name, column in columns.items()}
                start += len(columns["_soundness"])
                columns.clear()  # before the next batch is made

    def _query(self, with_keys: bool) -> str:
        selected: dict[str, str] = {}
        for role, cell in self.roles.cells.items():
            if role in KEY_ROLES:
                selected |= {role: cell.name} if with_keys else {}
                name = f"_{role}" if with_keys else cell.name
                selected[f"{role}_hash"] = f"xor(hash({name}), hash(''))"  # 0 where there is none
            elif role in TIME_ROLES:
                selected[role] = _time_query(cell)
            else:
                selected |= _coded_query(role, cell.untrimmed)
        for place, cell in enumerate(self.roles.probabilities.values()):
            selected[f"p{place}"] = f"coalesce({_number(cell)}, 'nan')"
            selected |= _coded_query(f"odd{place}", f"CASE WHEN NOT isfinite(_p{place}) THEN {cell.text} END")
        return self._select(selected)

    def _select(self, selected: dict[str, str]) -> str:
        selected = {"soundness": f"{self.soundness}::UTINYINT", **selected}
        return f"SELECT {', '.join(f'{sql} AS _{name}' for name, sql in selected.items())} FROM {self.source.table}"

    def _cells(self, batch: Batch, positions: Ints, as_text: bool, hash_as_worker: bool) -> Cells:
        columns: dict[str, Any] = {}
        for role, cell in self.roles.cells.items():
            if role in TIME_ROLES:
                columns[role] = self._times(batch[role], role).view("datetime64[ms]")
            elif role not in KEY_ROLES:
                column = _coded(batch[role], batch[f"{role}_hash"])
                texts = [unicodedata.normalize("NFC", text).strip() for text in column.distinct]
                texts = list(map(unguard, texts)) if cell.may_be_guarded else texts
                columns[role] = Coded(column.codes, list(map(_as_value, texts)) if role == "outcome" else texts)
        streams = enumerate(self.roles.probabilities)
        probabilities = {stream: self._probabilities(batch, place) for place, stream in streams}
        hashes = {role: batch[f"{role}_hash"] for role in KEY_ROLES if role in self.roles.cells}
        keys = {role: batch[role].tolist() for role in hashes if as_text}
        # A file without ids gets some that are the same each time that it is sent, and no other file's.
        if "id" not in hashes and probabilities:
            numbers = positions + 1
            hashes["id"] = mixed(numbers.astype(np.uint64))
            keys |= {"id": [f"{self._digest}-{number}" for number in numbers.tolist()]} if as_text else {}
        for role, words in hashes.items():  # two of ten million ids share 64 bits once in 370,000 logs
            columns[role] = hashed(keys[role]) if hash_as_worker else Hashed(words, mixed(words))
        return Cells(positions, batch["soundness"] == MALFORMED, columns, probabilities, keys)

    @cached_property
    def _digest(self) -> str:
        if self.source.path is None:
            return "row"
        with self.source.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]

    def _probabilities(self, batch: Batch, place: int) -> Floats:
        numbers = batch[f"p{place}"]
        p = self._probability.column(coded(numbers) if self._has_labels else numbers)
        if (odd := ~np.isfinite(numbers)).any():
            texts = _coded(batch[f"odd{place}"][odd], batch[f"odd{place}_hash"][odd])
            p[odd] = self._probability.column(Coded(texts.codes, list(map(_as_value, texts.distinct))))
        return p

    def _times(self, column: Texts | Floats, role: str) -> Ints:
        if not isinstance(column, Texts):
            return checked_ms(column)
        try:
            times = parse_times(column, Dialect(role == "resolved", True, self._date_order))
        except DateOrderError:
            self._date_order = self._find_date_order()
            return self._times(column, role)
        early = np.flatnonzero((times >= 0) & (times < DAY_MS))
        if len(early) and ":" not in (example := column[early[:1]].tolist()[0]):
            seconds = times[early] / SECOND_MS
            if SPREADSHEET_DAYS[0] < seconds.min() and seconds.max() < SPREADSHEET_DAYS[1]:
                raise UsageError(
                    f"{self.source.name}: the {role} column holds numbers like {example.strip()}, which look like a "
                    "spreadsheet's day numbers; format the column as dates and save it again"
                )
        return times

    def _find_date_order(self) -> Literal["day_first", "month_first"]:
        """Which comes first, by the dates anywhere in the file that exist in only one order."""
        cells = {role: cell.untrimmed for role, cell in self.roles.cells.items() if role in TIME_ROLES}
        examples: dict[str, str] = {}
        for _, batch in self._pieces(self._select(cells), 0):
            for column in map(batch.__getitem__, cells):
                by_day = parse_times(column, Dialect(False, True, "day_first"))
                by_month = parse_times(column, Dialect(False, True, "month_first"))
                differs = by_day != by_month
                for kind, shows in (("either", True), ("day", by_month == BAD_TIME), ("month", by_day == BAD_TIME)):
                    for text in column[np.flatnonzero(differs & shows)[:1]].tolist():
                        examples.setdefault(kind, text.strip())
        if not examples or ("day" in examples) != ("month" in examples):
            return "day_first" if "day" in examples else "month_first"
        doubt = "has both {day!r} and {month!r}" if "day" in examples else "has only dates like {either!r}"
        raise UsageError(
            f"{self.source.name} {doubt.format_map(examples)}: which comes first, the day or the month? "
            "Add --set time.date_order=day_first or --set time.date_order=month_first"
        )


def _coded(texts: Texts, hashes: Array) -> Coded:
    """The texts by their distinct values, told apart by their hashes. Only one of each bucketful is sorted."""
    if (hashes == hashes[0]).all():
        return Coded(np.zeros(len(hashes), np.int64), texts[:1].tolist())
    buckets, own = (hashes & (_BUCKETS - 1)).view(np.int64), np.arange(len(hashes))
    last_in = np.empty(_BUCKETS, np.int64)
    last_in[buckets] = own
    twin = last_in.take(buckets)
    twin = np.where(hashes.take(twin) == hashes, twin, own)
    chosen = np.flatnonzero(twin == own)
    _, firsts, own[chosen] = np.unique(hashes[chosen], return_index=True, return_inverse=True)
    return Coded(own.take(twin), texts[chosen[firsts]].tolist())


def _coded_query(name: str, text: str) -> dict[str, str]:
    return {name: text, f"{name}_hash": f"hash(_{name})"}


def _time_query(cell: Cell) -> str:
    """Epoch milliseconds of a column that holds instants, and the text of any other."""
    if cell.type.startswith("TIMESTAMP"):
        return f"coalesce(epoch_ms({cell.sql}::TIMESTAMPTZ)::DOUBLE, 'nan')"
    return cell.untrimmed


def _number(cell: Cell) -> str:
    if cell.type == "DOUBLE":
        return cell.sql
    return f"coalesce(try_cast({cell.untrimmed} AS DOUBLE), try_cast(replace({cell.untrimmed}, ',', '.') AS DOUBLE))"


def _as_value(text: str) -> Any:
    """A cell as a JSON record would hold it."""
    if text.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
        with suppress(ValueError):  # it may hold -Infinity, a valid log-probability
            return lenient.read_value(text.encode())
    return _DECIMAL_COMMA.sub(r"\1.\2", _NO_FRACTION.sub(r"\1", text))
