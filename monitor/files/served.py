"""What the output topic says was served, and how each of its records is matched to a forecast."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.files.database import Database
from monitor.files.scratch import ScratchTable
from monitor.records.columns import Column, as_list
from monitor.records.fields import OUTPUT_FIELDS, sources
from monitor.records.messages import MessageDecoder
from monitor.records.pairing import firsts
from monitor.records.rows import Columns, RowBuilder, mixed
from monitor.settings import InputSettings, Settings, Size

_CARRIERS = ("entity", "segment")  # roles that matching has no use for, mapped to the two output fields
_UNUSED = ("pool", "model", "prompt", "executed")
_ANY_SIZE = Size(2**31)  # an output record is larger than its prediction


class Served:
    """An output record is its prediction plus two fields, so the same mapping finds the same forecast in both."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.table = ScratchTable(database, key="u8", fingerprint="u8", arrival="i8", version="i8", served="f8")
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
        rows = self._builder.forecasts(own, stamps, now_ms).rows
        found = {"key": rows["key"], "fingerprint": self._fingerprints(rows), "arrival": stamps}
        found |= {"version": versions, "served": probabilities}
        is_served = np.isfinite(probabilities) & np.isfinite(versions)
        self.table.append(int(is_served.sum()), {name: column[is_served] for name, column in found.items()})

    def of(self, forecasts: Array, is_backfill: Mask, output: dict[str, Array]) -> dict[str, Array]:
        """The probability, or NaN, and the version of each forecast, from rows of `table` in the order of arrival.

        A repeated prediction is served again, and the first time stands.
        """
        size = len(output["fingerprint"])
        first = firsts(np.r_[output["fingerprint"], self._fingerprints(forecasts)])[size:]
        first[is_backfill] = size  # past the output's rows, as for any forecast that was never served
        absent = {"served": np.nan, "version": 0}
        return {name: np.r_[output[name], absent[name]].take(first, mode="clip") for name in absent}

    def _fingerprints(self, forecasts: Array) -> Array:
        """A hash of the id, stream, probability and stated time, so that a reused id is not taken for its first use."""
        words = mixed(forecasts["key"] ^ mixed(forecasts["ident"]))
        words = mixed(words ^ (forecasts["time"] * forecasts["stated"]).view(np.uint64))
        return mixed(words ^ forecasts["p"].view(np.uint64)) if self._keeps_probability else words


def _numbers(column: Column) -> Floats:
    """NaN for what is no number, such as another producer's text."""
    values: Any = as_list(column)
    if not set(map(type, values)) <= {int, float}:
        values = [value if type(value) in (int, float) else None for value in values]
    return np.array(values, np.float64)
