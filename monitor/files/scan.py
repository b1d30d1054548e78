"""One pass over a source, giving batches of columns by role.

DuckDB reads the plain cells (numbers, ISO times) and hashes the odd ones, so that Python sees each distinct text once.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.errors import UsageError
from monitor.files import dates
from monitor.files.database import TryAgain, literal
from monitor.files.roles import KEY_ROLES, TIME_ROLES, Roles
from monitor.files.sources import BLANK, MALFORMED, Cell, Source
from monitor.files.spreadsheet import unguard
from monitor.records import values
from monitor.records.columns import Coded, Column, Hashed, coded
from monitor.records.rows import mixed
from monitor.settings import Settings

SPREADSHEET_DAYS = (20_000, 80_000)  # 1954 to 2119 as a spreadsheet counts days; as epoch seconds, 1 January 1970
_NO_FRACTION = re.compile(r"^(\d+)[.,]0+$")
_DECIMAL_COMMA = re.compile(r"^(\d*),(\d+\s*%?)$")
_ODD_PROBABILITIES, _ODD_TIMES, _SPELLED_DATES = "odd probabilities", "odd times", "spelled dates"
_PIECE_ROWS = 1 << 15  # few enough to stay in the processor's cache
_BUCKETS = 1 << 14
_BARE_DATE_MS = {"time": 0, "resolved": values.END_OF_DAY_MS}


@dataclass
class Cells:
    """Rows that are not blank and pass the filter."""

    positions: Ints  # among all the source's rows
    malformed: Mask
    columns: dict[str, Any]  # times are parsed already, as datetime64
    probabilities: dict[str, Floats]  # parsed already, by the name of the stream that the column stands for


class _Batch:
    """The chosen rows of a query's batch."""

    def __init__(self, columns: dict[str, Any], rows: Ints) -> None:
        self._columns, self._rows = columns, rows
        self._is_unbroken = rows[-1] - rows[0] + 1 == len(rows)

    def numbers(self, name: str) -> Array:
        column: Array = self._columns[f"_{name}"]
        return column[self._rows[0] : self._rows[-1] + 1].copy() if self._is_unbroken else column[self._rows]

    def texts(self, name: str) -> list[str]:
        return list(self._columns[f"_{name}"].take(self._rows))

    def coded(self, name: str, among: Mask | None = None) -> Coded:
        hashes, rows = self.numbers(f"{name}_hash"), self._rows
        if among is not None:
            hashes, rows = hashes[among], rows[among]
        if (hashes == hashes[0]).all():
            return Coded(np.zeros(len(rows), np.int64), self._columns[f"_{name}"].take(rows[:1]))
        codes, example = _numbered(hashes, rows)
        return Coded(codes, self._columns[f"_{name}"].take(example))


class Scan:
    def __init__(self, source: Source, roles: Roles, settings: Settings, condition: str = "true") -> None:
        self.source, self.roles = source, roles
        self.soundness = f"CASE WHEN {condition} THEN {source.soundness} ELSE {BLANK} END"
        self._date_order = settings.time.date_order
        self._reads: set[str] = set()  # kinds of odd cell
        self._probability = values.ProbabilityParser(settings.probability)
        self._has_labels = bool(settings.probability.labels)

    def batches(self, hash_ids: bool) -> Iterator[Cells]:
        """With `hash_ids`, ids come as DuckDB's hashes, which are not a worker's but cost far less."""
        done = 0
        while True:
            with suppress(TryAgain):
                for cells in self._batches_from(done, hash_ids):
                    done = int(cells.positions[-1]) + 1
                    yield cells
                return

    def has_blank(self, role: str) -> bool:
        missing = ", ".join(map(literal, sorted(values.MISSING_WORDS)))
        return self.source.has_row(f"lower({self.roles.cells[role].text}) IN ({missing})")

    def row_ids(self, positions: Ints, as_text: bool) -> list[str] | Hashed:
        """Ids for a file without any. As text they are the same each time it is sent, and no other file's."""
        if as_text:
            return [f"{self._digest}-{position + 1}" for position in positions.tolist()]
        return _widened(mixed((positions + 1).astype(np.uint64)))

    @cached_property
    def _digest(self) -> str:
        if self.source.path is None:
            return "row"
        with self.source.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:12]

    def _batches_from(self, first: int, hash_ids: bool) -> Iterator[Cells]:
        start = 0
        with closing(self.source.database.stream(self.source.name, self._query(hash_ids))) as stream:
            for columns in stream:
                rows = np.flatnonzero(columns["_soundness"] != BLANK)
                rows = rows[rows >= first - start]
                for piece in np.array_split(rows, -(-len(rows) // _PIECE_ROWS)) if len(rows) else ():
                    yield self._cells(_Batch(columns, piece), start + piece, hash_ids)
                start += len(columns["_soundness"])
                columns.clear()  # before the next batch is made

    def _query(self, hash_ids: bool) -> str:
        selected = {"soundness": f"{self.soundness}::UTINYINT"}
        for role, cell in self.roles.cells.items():
            if role == "id" and hash_ids:
                selected["id"] = f"xor(hash({cell.name}), hash(''))"  # 0 where there is none
            elif role in KEY_ROLES:
                selected[role] = cell.name
            elif role in TIME_ROLES:
                selected |= self._time_query(role, cell)
            else:
                selected |= _coded_query(role, f"coalesce({cell.sql}, '')" if cell.type == "VARCHAR" else cell.text)
        for place, cell in enumerate(self.roles.probabilities.values()):
            name = f"p{place}"
            selected[name] = f"coalesce({_number(cell)}, 'nan')"
            if _ODD_PROBABILITIES in self._reads:
                selected |= _coded_query(f"{name}_odd", f"CASE WHEN isfinite(_{name}) THEN '' ELSE {cell.text} END")
        return f"SELECT {', '.join(f'{sql} AS _{name}' for name, sql in selected.items())} FROM {self.source.table}"

    def _time_query(self, role: str, cell: Cell) -> dict[str, str]:
        instant = dates.iso_ms(cell)
        if _SPELLED_DATES in self._reads:
            instant = f"coalesce({instant}, {dates.spelled_ms(cell.text, self._date_order)})"
        if _BARE_DATE_MS[role] and not cell.type.startswith("TIMESTAMP"):
            instant += f" + CASE WHEN contains({cell.sql}::VARCHAR, ':') THEN 0 ELSE {_BARE_DATE_MS[role]} END"
        selected = {
            role: f"coalesce(({instant})::DOUBLE, CASE WHEN {cell.text} = '' THEN 'nan' ELSE 'inf' END::DOUBLE)"
        }
        if _ODD_TIMES in self._reads:
            number = f"CASE WHEN isinf(_{role}) THEN try_cast({cell.text} AS DOUBLE) END"
            selected[f"{role}_number"] = f"coalesce({number}, 'nan')"
            is_read = f"isfinite(_{role}) OR isfinite(_{role}_number)"
            selected |= _coded_query(f"{role}_odd", f"CASE WHEN {is_read} THEN '' ELSE {cell.text} END")
        return selected

    def _cells(self, batch: _Batch, positions: Ints, hash_ids: bool) -> Cells:
        columns: dict[str, Column | Hashed] = {}
        for role, cell in self.roles.cells.items():
            if role == "id" and hash_ids:
                columns[role] = _widened(batch.numbers("id"))
            elif role in KEY_ROLES:
                columns[role] = batch.texts(role)
            elif role in TIME_ROLES:
                columns[role] = self._times(batch, role).view("datetime64[ms]")
            else:
                column = batch.coded(role)
                texts = [unicodedata.normalize("NFC", text).strip() for text in column.distinct]
                texts = list(map(unguard, texts)) if cell.may_be_guarded else texts
                columns[role] = Coded(column.codes, list(map(_as_value, texts)) if role == "outcome" else texts)
        streams = enumerate(self.roles.probabilities)
        probabilities = {stream: self._probabilities(batch, f"p{place}") for place, stream in streams}
        return Cells(positions, batch.numbers("soundness") == MALFORMED, columns, probabilities)

    def _probabilities(self, batch: _Batch, name: str) -> Floats:
        numbers = batch.numbers(name)
        p = self._probability.column(coded(numbers) if self._has_labels else numbers)
        if (odd := ~np.isfinite(numbers)).any():
            self._require(_ODD_PROBABILITIES)
            p[odd] = self._probability.column(_as_values(batch.coded(f"{name}_odd", odd)))
        return p

    def _times(self, batch: _Batch, role: str) -> Ints:
        instants = batch.numbers(role)
        unread = ~np.isfinite(instants)
        times = np.where(unread, 0, instants).astype(np.int64)
        if not unread.any():
            return times
        if not np.isinf(instants).any():
            return np.where(unread, values.NO_TIME, times)
        self._require(_ODD_TIMES)
        numbers = batch.numbers(f"{role}_number")
        if (numeric := np.isfinite(numbers)).any():
            self._refuse_spreadsheet_days(numbers[numeric], role)
            times[numeric] = values.parse_times(numbers[numeric])
        if (odd := unread & ~numeric).any():
            texts = batch.coded(f"{role}_odd", odd)
            if values.parse_times(texts.distinct[:1])[0] == values.BAD_TIME:  # spares parsing the rest in vain
                self._require(_SPELLED_DATES)
            times[odd] = values.parse_times(texts, _BARE_DATE_MS[role])
        if (times == values.BAD_TIME).any():
            self._require(_SPELLED_DATES)
        return times

    def _require(self, kind: str) -> None:
        """Most logs have no odd cells, so the query reads a kind of them only once it has met one."""
        if kind in self._reads:
            return
        self._reads.add(kind)
        if kind == _SPELLED_DATES and self._date_order is None:
            times = [cell for role, cell in self.roles.cells.items() if role in TIME_ROLES]
            self._date_order = dates.date_order(self.source, times)
        raise TryAgain

    def _refuse_spreadsheet_days(self, numbers: Floats, role: str) -> None:
        if SPREADSHEET_DAYS[0] < numbers.min() and numbers.max() < SPREADSHEET_DAYS[1]:
            raise UsageError(
                f"{self.source.name}: the {role} column holds numbers like {numbers[0]:g}, which look like a "
                "spreadsheet's day numbers; format the column as dates and save it again"
            )


def _numbered(hashes: Array, rows: Ints) -> tuple[Ints, Ints]:
    """Each hash's place among the distinct ones, and a row that has each. Only one of each bucketful is sorted."""
    buckets, own = (hashes & (_BUCKETS - 1)).view(np.int64), np.arange(len(hashes))
    last_in = np.empty(_BUCKETS, np.int64)
    last_in[buckets] = own
    twin = last_in.take(buckets)
    twin = np.where(hashes.take(twin) == hashes, twin, own)
    chosen = np.flatnonzero(twin == own)
    distinct, own[chosen] = np.unique(hashes[chosen], return_inverse=True)
    example = np.empty(len(distinct), np.int64)
    example[own[chosen]] = rows[chosen]
    return own.take(twin), example


def _widened(hashes: Array) -> Hashed:
    """Two of ten million ids share 64 bits once in 370,000 logs."""
    return Hashed(np.stack((hashes, mixed(hashes)), axis=1))


def _coded_query(name: str, text: str) -> dict[str, str]:
    return {name: text, f"{name}_hash": f"hash(_{name})"}


def _number(cell: Cell) -> str:
    if cell.type == "DOUBLE":
        return cell.sql
    text = cell.sql if cell.type == "VARCHAR" else cell.text
    return f"coalesce(try_cast({text} AS DOUBLE), try_cast(replace({text}, ',', '.') AS DOUBLE))"


def _as_values(column: Coded) -> Coded:
    return Coded(column.codes, [_as_value(text) for text in column.distinct])


def _as_value(text: str) -> Any:
    """A cell as a JSON record would hold it."""
    if text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return _DECIMAL_COMMA.sub(r"\1.\2", _NO_FRACTION.sub(r"\1", text))
