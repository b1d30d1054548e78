"""An in-process DuckDB that stays small and offline, and the way results and users' text cross its border."""

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import duckdb
import nanoarrow
import numpy as np

from monitor.arrays import Array
from monitor.errors import UsageError
from monitor.records.columns import Texts

MAX_LINE_BYTES = 2_000_000
# DuckDB keeps what it has read until it needs the room, so its limit sets an audit's peak memory. The limit starts at
# what plain CSV needs, and grows when long or many cells need more.
_FIRST_MB, _GROWTH, _MOST_MB = 24, 4, 6144
_AMPLE_MB = 384  # to start with, for what is not streamed in small pieces: Parquet, JSON, frames and writing

_NUMPY_TYPES = {"g": np.float64, "l": np.int64, "L": np.uint64, "C": np.uint8}


def literal(text: object) -> str:
    """`text` as an SQL string. Nothing of the user's enters a query in any other way, bar `identifier`."""
    return "'" + str(text).replace("'", "''").replace("\0", "") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class TryAgain(Exception):
    """A query ran out of memory, and has been allowed more."""


class Database:
    """A connection and a private scratch folder. It installs and loads no extension."""

    def __init__(self) -> None:
        self._folder = TemporaryDirectory(prefix="calmon-")
        self._files = 0
        self._open_files = ExitStack()
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "arrow_large_buffer_size": True,
                "enable_external_file_cache": False,
                "threads": 1,  # also keeps rows in the file's order
                "temp_directory": str(self.new_path()),
            }
        )
        self._megabytes = 0
        self.allow_memory(_FIRST_MB)
        self._frames: dict[str, object] = {}

    def new_path(self) -> Path:
        self._files += 1
        return Path(self._folder.name, str(self._files))

    def new_file(self) -> BinaryIO:
        return self._open_files.enter_context(self.new_path().open("w+b"))

    def allow_memory(self, megabytes: int = _AMPLE_MB) -> None:
        self._megabytes = max(self._megabytes, megabytes)
        self.connection.execute(f"SET memory_limit = '{self._megabytes}MB'")

    def register(self, frame: object) -> str:
        """The table name under which queries find a data frame."""
        name = f"frame_{len(self._frames)}"
        self._frames[name] = frame
        return name

    def register_arrays(self, arrays: Mapping[str, Array | tuple[Array, Array]]) -> str:
        """The same for columns of int64, of float64, or of texts as their int64 offsets and their bytes."""
        columns = {name: _arrow(array) for name, array in arrays.items()}
        kind = nanoarrow.struct({name: column.schema for name, column in columns.items()})
        children = list(columns.values())
        table = nanoarrow.c_array_from_buffers(kind, len(children[0]), [None], children=children)
        return self.register(nanoarrow.Array(table))

    @contextmanager
    def _cursor(self, subject: str) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection of its own, so that a query may run while another streams. Failures name `subject`."""
        try:
            with self.connection.cursor() as cursor:
                for name, frame in self._frames.items():
                    cursor.register(name, frame)
                yield cursor
        except (duckdb.Error, nanoarrow._utils.NanoarrowException) as error:
            if re.search("(?i)out of memory|to allocate|not allocate", str(error)) and self._megabytes < _MOST_MB:
                self.allow_memory(_GROWTH * self._megabytes)
                raise TryAgain from None
            raise UsageError(f"{subject}: {self._explain(str(error))}") from None

    def fetch(self, subject: str, query: str) -> list[tuple[Any, ...]]:
        while True:
            with suppress(TryAgain), self._cursor(subject) as cursor:
                return cursor.execute(query).fetchall()

    def stream(self, subject: str, query: str) -> Generator[dict[str, Any], None, None]:
        """Batches of a query's columns. No number may be null, and a null text is empty. May raise TryAgain."""
        with self._cursor(subject) as cursor:
            cursor.execute("SET streaming_buffer_size = '1MB'")
            for batch in nanoarrow.c_array_stream(cursor.sql(query)):
                columns = {child.schema.name: _column(child) for child in batch.children}
                del batch
                yield columns

    def close(self) -> None:
        self.connection.close()
        self._open_files.close()
        self._folder.cleanup()

    def _explain(self, message: str) -> str:
        if "utf-8" in message.lower():
            return "it is not UTF-8 text; save it as UTF-8"
        if re.search("maximum.(line|object).size", message, re.IGNORECASE):
            return f"a line is longer than {MAX_LINE_BYTES:,} bytes, or a quote is never closed"
        first_line = message.partition("\n")[0].rpartition(" Error: ")[2]
        return re.sub(re.escape(self._folder.name) + r"/\d+", "", first_line).replace(" ''", "")


def _arrow(column: Array | tuple[Array, Array]) -> Any:
    if isinstance(column, tuple):
        offsets, data = column
        buffers = [None, offsets, data if len(data) else b""]  # nanoarrow cannot take an empty numpy array
        return nanoarrow.c_array_from_buffers(nanoarrow.large_string(), len(offsets) - 1, buffers)
    kind = nanoarrow.float64() if column.dtype.kind == "f" else nanoarrow.int64()
    return nanoarrow.c_array(np.ascontiguousarray(column) if len(column) else [], kind)


def _column(array: Any) -> Array | Texts:
    view = array.view()
    if array.schema.format not in _NUMPY_TYPES:
        ends = np.frombuffer(view.buffer(1), np.int64)[view.offset : view.offset + view.length + 1]
        return Texts(np.frombuffer(view.buffer(2), np.uint8), ends[:-1], ends[1:])
    return np.frombuffer(view.buffer(1), _NUMPY_TYPES[array.schema.format])[view.offset : view.offset + view.length]
