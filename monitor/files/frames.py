"""pandas and polars frames in a form that DuckDB reads, with or without pyarrow installed."""

import json  # orjson would write a NaN log-probability as null, which is no error
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from monitor.errors import UsageError

_KINDS_DUCKDB_READS = ("string", "empty", "floating", "integer", "boolean", "datetime64", "date", "decimal")


def readable(frame: Any) -> object:
    libraries = {kind.__module__.partition(".")[0] for kind in type(frame).__mro__}
    if "pandas" in libraries and hasattr(frame, "columns"):
        return _pandas(frame)
    if "polars" in libraries and hasattr(frame, "lazy"):
        # Given the frame itself, DuckDB would ask for pyarrow.
        return SimpleNamespace(__arrow_c_stream__=frame.lazy().collect().__arrow_c_stream__)
    raise UsageError(f"a log is a path, or a pandas or polars DataFrame, not {type(frame).__name__}")


def _pandas(frame: Any) -> object:
    """A named index is a column to its user, and a column of mixed or unusual values is read as a file's would be."""
    kind_of = import_module("pandas.api.types").infer_dtype
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame.copy(deep=False)
    for place, (_, column) in enumerate(list(frame.items())):
        if kind_of(getattr(column.dtype, "categories", column)) not in _KINDS_DUCKDB_READS:
            frame.isetitem(place, column.astype(object).map(_text, na_action="ignore"))
    return frame


def _text(value: object) -> str:
    return json.dumps(value, default=str) if isinstance(value, dict | list) else str(value)
