"""What the output topic says was served, and how each of its records is matched to a forecast."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array, Floats, Ints
from monitor.files.database import Database
from monitor.files.numbers import NumberTable
from monitor.records.columns import Column, as_list
from monitor.records.fields import OUTPUT_FIELDS, sources
from monitor.records.messages import MessageDecoder
from monitor.records.rows import Columns, RowBuilder, mixed
from monitor.settings import InputSettings, Settings, Size

_CARRIERS = ("entity", "segment")  # roles that matching has no use for, mapped to the two output fields
_UNUSED = ("pool", "model", "prompt", "executed")
_ANY_SIZE = Size(2**31)  # an output record is larger than its prediction


class Served:
    """An output record is its prediction plus two fields, so the same mapping finds the same forecast in both."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._numbers = NumberTable(database, ("fingerprint", "arrival", "version"), ("probability",))
        self._builder = RowBuilder(settings)
        parts = sources(settings, "predictions")["probability"]
        self._keeps_probability = not any(part.name in OUTPUT_FIELDS for part in parts)
        mapping = dict.fromkeys(_UNUSED, "") | dict(zip(_CARRIERS, OUTPUT_FIELDS, strict=True))
        as_output = replace(
            settings,
            fields=settings.fields | {f"predictions.{role}": field for role, field in mapping.items()},
            input=InputSettings(),
            limits=replace(settings.limits, record_size=_ANY_SIZE),
        )
        self.decoder = MessageDecoder(as_output, "predictions")

    def add(self, columns: Columns, stamps: Ints, now_ms: int) -> None:
        """A batch of the output topic, as `decoder` read it."""
        if not all(role in columns for role in _CARRIERS):
            return
        probabilities, versions = (_numbers(columns[role]) for role in _CARRIERS)
        own = {role: column for role, column in columns.items() if role not in _CARRIERS}
        fingerprints = self.fingerprints(self._builder.forecasts(own, stamps, now_ms).rows)
        found = {"fingerprint": fingerprints, "arrival": stamps, "version": versions, "probability": probabilities}
        is_served = np.isfinite(probabilities) & np.isfinite(versions)
        self._numbers.append({name: column[is_served] for name, column in found.items()})

    def fingerprints(self, forecasts: Array) -> Array:
        """A hash of the id, stream, probability and stated time, so that a reused id is not taken for its first use."""
        words = mixed(forecasts["key"] ^ mixed(forecasts["ident"]))
        words = mixed(words ^ (forecasts["time"] * forecasts["stated"]).view(np.uint64))
        return mixed(words ^ forecasts["p"].view(np.uint64)) if self._keeps_probability else words

    def table(self) -> str:
        """One row for each fingerprint. A repeated prediction is served again, and the first time stands."""
        return f"""(FROM {self._numbers.table()}
            QUALIFY row_number() OVER (PARTITION BY fingerprint ORDER BY arrival, place) = 1)"""


def _numbers(column: Column) -> Floats:
    """NaN for what is no number, such as another producer's text."""
    values: Any = as_list(column)
    if not set(map(type, values)) <= {int, float}:
        values = [value if type(value) in (int, float) else None for value in values]
    return np.array(values, np.float64)
