"""Query results into the user's files, in the format that the name asks for."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from monitor.arrays import Array, Floats, Ints
from monitor.errors import UsageError
from monitor.files.database import Database, identifier, literal
from monitor.files.delimited import plain_name
from monitor.files.log import Log
from monitor.files.sources import BLANK, Cell
from monitor.files.spreadsheet import guard, guarded, unguarded
from monitor.records.fields import OUTPUT_FIELDS

STANDARD_OUTPUT = "-"
_FORMATS = {".parquet": "parquet", ".jsonl": "json", ".ndjson": "json", ".json": "json"}


def check_destination(destination: Path | None, *inputs: Path | None) -> None:
    """Refuse before the work is done what would fail, or destroy an input, after it."""
    if destination is None or str(destination) == STANDARD_OUTPUT:
        return
    if destination.is_dir() or not destination.parent.is_dir():
        fault = "it is a folder" if destination.is_dir() else f"there is no folder {destination.parent}"
        raise UsageError(f"cannot write {destination}: {fault}")
    if destination.is_file() and any(path and path.exists() and path.samefile(destination) for path in inputs):
        raise UsageError(f"cannot write {destination}: it is the log being read")


@contextmanager
def writing_to(destination: Path) -> Iterator[BinaryIO]:
    if str(destination) == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        return
    try:
        with destination.open("wb") as file:
            yield file
    except OSError as error:
        raise UsageError(f"cannot write {destination}: {error.strerror}") from None


def write_served(log: Log, served: Floats, versions: Ints, destination: Path) -> None:
    """The log's own rows, with the two output fields for each probability column."""
    scan, source = log.forecasts, log.forecasts.source
    arrays: dict[str, Array] = {}
    added = {}
    for place, stream in enumerate(scan.roles.probabilities):
        probability, version = (f"{name}_{stream}" if stream else name for name in OUTPUT_FIELDS)
        arrays |= {f"served_{place}": served[:, place], f"version_{place}": versions[:, place]}
        added[probability] = Cell(f"nullif(added.served_{place}, 'nan')", "DOUBLE")
        added[version] = Cell(f"added.version_{place}", "BIGINT")
    replaced = set(map(plain_name, added))
    columns = {name: cell for name, cell in source.columns.items() if plain_name(name) not in replaced}
    rest = f"""FROM {source.table} POSITIONAL JOIN {log.database.register_arrays(arrays)} AS added
        WHERE {scan.soundness} != {BLANK}"""
    write_table(log.database, columns | added, rest, destination)


def write_table(database: Database, columns: Mapping[str, Cell], rest: str, destination: Path) -> int:
    """Write `SELECT columns rest` as CSV, TSV, JSON Lines or Parquet, perhaps gzipped. Returns the number of rows."""
    suffix, is_gzipped = _ending(destination)
    options = f"FORMAT {_FORMATS.get(suffix, 'csv')}" + (", COMPRESSION gzip" if is_gzipped else "")
    selected = {name: cell.sql for name, cell in columns.items()}
    if is_delimited(destination):
        options += ", HEADER, DELIMITER " + literal("\t" if suffix == ".tsv" else ",")
        selected = {guard(name): _csv_cell(cell) for name, cell in columns.items()}
    listed = ", ".join(f"{sql} AS {identifier(name)}" for name, sql in selected.items())
    scratch = database.new_path()
    database.allow_memory()
    [(rows,)] = database.fetch(str(destination), f"COPY (SELECT {listed} {rest}) TO {literal(scratch)} ({options})")
    with scratch.open("rb") as written, writing_to(destination) as file:
        shutil.copyfileobj(written, file)
    return int(rows)


def is_delimited(destination: Path) -> bool:
    return _ending(destination)[0] not in _FORMATS


def _ending(destination: Path) -> tuple[str, bool]:
    """The suffix that names the format, and whether .gz follows it."""
    is_gzipped = destination.suffix.lower() == ".gz"
    return Path(destination.stem if is_gzipped else destination).suffix.lower(), is_gzipped


def _csv_cell(cell: Cell) -> str:
    if cell.is_nested:
        return f"to_json({cell.sql})"
    if cell.may_be_guarded:
        return guarded(unguarded(cell.sql))
    return guarded(f"{cell.sql}::VARCHAR") if cell.type.startswith(("VARCHAR", "ENUM", "JSON")) else cell.sql
