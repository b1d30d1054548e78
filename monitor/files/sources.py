"""A file, standard input or data frame as a table whose columns are found by name. Content decides the format."""

import codecs
import gzip
import os
import re
import shutil
import sys
import zlib
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from monitor.errors import UsageError
from monitor.files.database import MAX_LINE_BYTES, Database, identifier, literal
from monitor.files.delimited import check_quotes, find_layout, plain_name
from monitor.files.frames import readable
from monitor.files.spreadsheet import unguarded

STANDARD_INPUT = "-"
MAX_JSON_KEYS = 2000
SOUND, BLANK, MALFORMED = range(3)  # what a row is, before any value is read
_UNREAD_FORMATS = {b"PK\x03\x04": "a workbook or zip archive", b"\xd0\xcf\x11\xe0": "a workbook"}


class Cell(NamedTuple):
    """An SQL expression and its type."""

    sql: str
    type: str = "VARCHAR"
    may_be_guarded: bool = False

    @property
    def is_nested(self) -> bool:
        return self.type.startswith(("STRUCT", "MAP")) or self.type.endswith("]")

    @property
    def text(self) -> str:
        """Trimmed, and empty where absent. float32 goes through its shortest spelling, so its 0.9 is 0.9."""
        if self.is_nested:
            return f"coalesce(to_json({self.sql})::VARCHAR, '')"
        if self.type in ("FLOAT", "DOUBLE"):  # pandas turns whole numbers into floats when one is missing
            return f"coalesce(regexp_replace(nullif({self.sql}, 'nan')::VARCHAR, '[.]0$', ''), '')"
        return f"coalesce(trim({self.sql}::VARCHAR), '')"

    @property
    def untrimmed(self) -> str:
        """The same, at less cost, for a reader that minds neither spaces nor null."""
        return self.sql if self.type == "VARCHAR" else self.text

    @property
    def name(self) -> str:
        """The text as it was before an export kept it from being a formula."""
        name = unguarded(self.text) if self.may_be_guarded else self.text
        sql = self.sql
        if self.type != "VARCHAR":
            return name
        # Most are ASCII, with no space and no apostrophe in front. To see that costs less than to trim them.
        is_bare = f"{sql} BETWEEN '(' AND '~' AND NOT contains({sql}, ' ') AND strlen({sql}) = length({sql})"
        return f"CASE WHEN {is_bare} THEN {sql} ELSE {name} END"


@dataclass
class Source:
    database: Database
    name: str
    table: str  # what follows FROM
    columns: Mapping[str, Cell]
    soundness: str = str(SOUND)  # an expression that gives SOUND, BLANK or MALFORMED
    path: Path | None = None
    malformed_means: str = "extra_cells"

    def find(self, name: str) -> Cell | None:
        """The column of that name, in any letter case or spacing, or the value at a dotted path inside one."""
        if name in self.columns:
            return self.columns[name]
        alike = [column for column in self.columns if plain_name(column) == plain_name(name)]
        if len(alike) > 1:
            raise UsageError(f"{self.name}: {name} could be any of the columns {', '.join(alike)}; use --field")
        if alike:
            return self.columns[alike[0]]
        head, dot, path = name.partition(".")
        outer = self.find(head) if dot else None
        if outer is None:
            return None
        return Cell(f"try(json_extract_string(nullif({outer.text}, ''), {_pointer(*path.split('.'))}))")

    def has_row(self, condition: str) -> bool:
        return bool(self.database.fetch(self.name, f"SELECT 1 FROM {self.table} WHERE {condition} LIMIT 1"))


def open_source(database: Database, log: object, wanted: Collection[str]) -> Source:
    """`wanted` names the columns that are looked for, which tells a header from a title above it."""
    if not isinstance(log, str | os.PathLike):
        return _typed(database, "the data frame", database.register(readable(log)))
    name = "standard input" if str(log) == STANDARD_INPUT else os.fspath(log)
    try:
        path = _local_file(database, log)
        with path.open("rb") as file:
            start = file.read(4096)
        if kind := _UNREAD_FORMATS.get(start[:4]):
            raise UsageError(f"{name} is {kind}; save it as CSV, JSON Lines or Parquet")
        if start.startswith(b"PAR1"):
            return _typed(database, name, f"read_parquet({literal(path)}, hive_partitioning = false)", path)
        start = start.removeprefix(codecs.BOM_UTF8).lstrip()
        if re.match(rb"\[\s*\{", start):
            return _json(database, name, path, "array")
        if any(line.startswith(b"{") for line in start.splitlines()[:2]):  # the first may be a comment
            return _json(database, name, path, "newline_delimited")
        return _delimited(database, name, path, wanted)
    except UnicodeDecodeError:
        raise UsageError(f"{name}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _local_file(database: Database, log: str | os.PathLike[str]) -> Path:
    """A plain file under a name of ours: DuckDB would take the user's for a pattern or an address."""
    path = database.new_path()
    is_piped = str(log) == STANDARD_INPUT
    if not is_piped and Path(log).is_file():
        path.symlink_to(Path(log).resolve())
    else:
        with nullcontext(sys.stdin.buffer) if is_piped else open(log, "rb") as pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path
    unpacked = database.new_path()
    with gzip.open(path) as packed, unpacked.open("wb") as copy:
        shutil.copyfileobj(packed, copy)
    return unpacked


def _typed(database: Database, name: str, table: str, path: Path | None = None) -> Source:
    database.allow_memory()
    database.connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")  # for its timestamps
    described = database.fetch(name, f"DESCRIBE FROM {table}")
    columns = {column: Cell(f"log.{identifier(column)}", kind) for column, kind, *_ in described}
    return Source(database, name, f"{table} AS log", columns, path=path)


def _json(database: Database, name: str, path: Path, form: str) -> Source:
    database.allow_memory()
    lenient = "true" if form == "newline_delimited" else "false"
    lines = f"read_json_objects({literal(path)}, format = '{form}', ignore_errors = {lenient})"
    found = database.fetch(name, f"SELECT DISTINCT json_keys(json) FROM {lines} LIMIT {MAX_JSON_KEYS * 50}")
    keys = list(dict.fromkeys(key for (row_keys,) in found for key in row_keys or ()))[:MAX_JSON_KEYS]
    if not keys:
        raise UsageError(f"{name} has no line that is a JSON object; JSON Lines holds one whole object on each line")
    table = f"(SELECT json, {json_cells('json', keys)} AS cells FROM {lines})"
    columns = {key: Cell(f"cells[{place}]") for place, key in enumerate(keys, 1)}
    soundness = f"CASE WHEN starts_with(json, '{{') THEN {SOUND} ELSE {MALFORMED} END"
    return Source(database, name, table, columns, soundness, path, "not_json")


def json_cells(objects: str, keys: Collection[str]) -> str:
    """SQL for a list of the texts that a column of JSON objects holds under these keys."""
    return f"json_extract_string({objects}, [{', '.join(map(_pointer, keys))}])"


def _pointer(*keys: str) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys))


def _delimited(database: Database, name: str, path: Path, wanted: Collection[str]) -> Source:
    layout = find_layout(path, wanted)
    if layout is None:
        raise UsageError(f"{name} is empty")
    check_quotes(path, name, layout)
    cells = [Cell(f"c{place}", may_be_guarded=True) for place in range(len(layout.header) + 1)]  # one for any surplus
    table = f"""read_csv({literal(path)}, auto_detect = false, header = false, skip = {layout.lines_above_data},
        delim = {literal(layout.separator)}, quote = '"', escape = '"', strict_mode = false, null_padding = true,
        parallel = false, max_line_size = {MAX_LINE_BYTES}, buffer_size = {2 * MAX_LINE_BYTES},
        columns = {{{", ".join(f"{cell.sql}: 'VARCHAR'" for cell in cells)}}})"""
    columns: dict[str, Cell] = {}
    for heading, cell in zip(layout.header, cells, strict=False):
        if heading in columns and heading in wanted:
            raise UsageError(f"{name} has two columns named {heading}")
        if heading:
            columns[heading if heading not in columns else f"{heading} ({cell.sql[1:]})"] = cell
    filled = " ".join(f"WHEN ltrim({cell.sql}) != '' THEN {SOUND}" for cell in cells[:-1])
    usual = f"WHEN {cells[0].sql} BETWEEN '!' AND '~' THEN {SOUND}"  # it starts with no space, so needs no trimming
    soundness = f"CASE WHEN trim({cells[-1].sql}) != '' THEN {MALFORMED} {usual} {filled} ELSE {BLANK} END"
    return Source(database, name, table, columns, soundness, path)
