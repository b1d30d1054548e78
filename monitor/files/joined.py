"""The records of the two input topics as one log: a row for each forecast, with its outcome if it has one."""

from itertools import compress
from pathlib import Path

import numpy as np

from monitor.arrays import Array, Ints, Mask
from monitor.files.database import MAX_LINE_BYTES, Database, literal
from monitor.files.headings import with_headings
from monitor.files.other_fields import OtherFields
from monitor.files.plain import outcome_words, plain_labels, plain_probabilities, writes_percent
from monitor.files.roles import PLAIN_NAMES
from monitor.files.scratch import ScratchTable, by_key
from monitor.files.served import Served
from monitor.files.sources import Cell
from monitor.files.writing import is_delimited, write_table
from monitor.records import pairing
from monitor.records.columns import Texts, as_list, id_text
from monitor.records.fields import KEY_ROLES, OUTPUT_FIELDS, ROLES, SIDES, Side, sources
from monitor.records.messages import Decoded
from monitor.records.rows import FORECAST, OUTCOME, Rows
from monitor.records.values import UNRESOLVED
from monitor.settings import Settings
from monitor.sums.history import EXECUTED, NOT_EXECUTED

_ISO = "'%Y-%m-%dT%H:%M:%S.%gZ'"
_LONGEST_CSV_FIELDS = MAX_LINE_BYTES * 9 // 20  # of each of a row's two records, so that an audit can read the line
_PAIRED_AT_ONCE = 100_000  # forecasts: pairing takes several times their own size
_TEXT_ROLES = [role for role in ROLES["predictions"] if role not in ("time", "executed")]
# What pairing finds for each forecast: columns of the export, whether it has a row there, and the place of the record
# that holds its outcome, or -1.
_WRITTEN = dict.fromkeys(("time", "y", "resolved", "execution", "version"), "i8") | {"p": "f8", "served": "f8"}
_FOUND = _WRITTEN | {"is_kept": "?", "outcome_place": "i8"}


class JoinedLog:
    """Takes the topics' records in any order, pairs them by `records.pairing`, and writes them to `destination`."""

    def __init__(self, database: Database, settings: Settings, destination: Path) -> None:
        self._database = database
        self._settings = settings
        self._destination = destination
        self._by_question = "question" in sources(settings, "predictions")
        texts = dict.fromkeys([*_TEXT_ROLES, "others"], Texts)
        self._forecasts = ScratchTable(database, rows=FORECAST, arrival="i8", is_backfill="?", **texts)
        self._outcomes = ScratchTable(database, rows=OUTCOME, arrival="i8", others=Texts)
        longest = _LONGEST_CSV_FIELDS if is_delimited(destination) else None
        self._others = {side: OtherFields(settings, side, longest) for side in SIDES}
        self.served = Served(database, settings)
        self.rejected = 0

    @property
    def shortened(self) -> int:
        """How many records had a field that was too long for the file written."""
        return sum(others.shortened for others in self._others.values())

    def add(self, side: Side, built: Rows, decoded: Decoded, stamps: Ints, backfill: Mask | None) -> None:
        kept = built.reasons == 0
        self.rejected += int(np.count_nonzero(~kept))
        if side == "outcomes":
            kept &= built.rows["y"] != UNRESOLVED
        backfill = np.zeros_like(kept) if backfill is None else backfill
        for is_backfill in (False, True):
            chosen = kept & (backfill == is_backfill)
            if size := int(np.count_nonzero(chosen)):
                objects = list(compress(decoded.objects, chosen.tolist()))
                others = self._others[side].of(objects, is_backfill) if decoded.may_have_other_fields else None
                columns = {"rows": built.rows.compress(chosen), "arrival": stamps[chosen], "others": others}
                if side == "predictions":
                    columns |= self._texts(built, decoded, chosen)
                    self._forecasts.append(size, columns | {"is_backfill": backfill[chosen]})
                else:
                    self._outcomes.append(size, columns)

    def _texts(self, built: Rows, decoded: Decoded, chosen: Mask) -> dict[str, Texts]:
        values = {role: as_list(column) for role, column in plain_labels(built, decoded.columns).items()}
        for role in decoded.columns.keys() & KEY_ROLES:
            keys = as_list(decoded.columns[role])
            values[role] = keys if set(map(type, keys)) == {str} else list(map(id_text, keys))
        if writes_percent(self._settings):
            values["probability"] = plain_probabilities(built.rows, self._settings)
        if not chosen.all():
            values = {role: list(compress(texts, chosen.tolist())) for role, texts in values.items()}
        return {
            role: Texts.of(texts if all(texts) else [text or "" for text in texts]) for role, texts in values.items()
        }

    def write(self, start_ms: int, end_ms: int, now_ms: int) -> int:
        """The forecasts made in [start_ms, end_ms), in time order. Returns how many there are."""
        found = self._pair(start_ms, end_ms, now_ms)
        # The rows are put in order one column at a time: DuckDB's sort would hold them all in memory.
        places = np.flatnonzero(found.columns()["is_kept"])
        places = places.take(found.take("time", places).argsort(kind="stable"))
        arrays = {name: found.take(name, places) for name in _WRITTEN}
        arrays |= {name: self._forecasts.take(name, places) for name in (*_TEXT_ROLES, "others")}
        self._outcomes.append(1, {})  # an empty last row, for the place -1
        arrays["outcome_others"] = self._outcomes.take("others", found.take("outcome_place", places))
        table = self._database.register_arrays({name: array for name, array in arrays.items() if array is not None})
        empty = "".join(f", '' AS {name}" for name, array in arrays.items() if array is None)
        rest = f"FROM (SELECT *{empty} FROM {table}) AS f"
        return write_table(self._database, self._cells(), rest, self._destination)

    def _pair(self, start_ms: int, end_ms: int, now_ms: int) -> ScratchTable:
        """A row of `_FOUND` for each forecast."""
        forecasts, outcomes, output = map(ScratchTable.columns, (self._forecasts, self._outcomes, self.served.table))
        results = ScratchTable(self._database, **_FOUND)
        results.append(len(forecasts["rows"]), {})
        found = results.columns()
        groups = len(forecasts["rows"]) // _PAIRED_AT_ONCE + 1
        for places, outcome_places, output_places in zip(
            by_key(forecasts["rows"]["key"], forecasts["arrival"], groups),
            by_key(outcomes["rows"]["key"], outcomes["arrival"], groups),
            by_key(output["key"], output["arrival"], groups),
            strict=True,
        ):
            rows = forecasts["rows"].take(places)
            stands = pairing.firsts(rows["ident"], rows["key"]) == np.arange(len(rows))
            stands &= (rows["time"] >= start_ms) & (rows["time"] < end_ms)
            places = places[stands]
            rows = rows.compress(stands)
            its_output = {name: column.take(output_places) for name, column in output.items()}
            served = self.served.of(rows, forecasts["is_backfill"][places], its_output)
            paired = self._paired(rows, outcomes["rows"].take(outcome_places), outcome_places, now_ms)
            for name, column in (paired | served).items():
                found[name][places] = column
        return results

    def _paired(self, forecasts: Array, arrived: Array, outcome_places: Ints, now_ms: int) -> dict[str, Array]:
        """What becomes of some forecasts, given all outcomes that may be theirs, in the order of arrival."""
        join = self._settings.join
        first = pairing.firsts(*(np.r_[arrived[half], forecasts[half]] for half in ("key", "key_low")))[len(arrived) :]
        is_answered = first < len(arrived)
        outcomes = pairing.silence(forecasts, join)
        is_assumed = (outcomes["time"] <= now_ms) & bool(join.horizon and join.missing_outcome is not None)
        outcomes["y"][~is_assumed] = UNRESOLVED
        outcomes[is_answered] = arrived.take(first[is_answered])
        is_kept = np.ones(len(forecasts), np.bool_)
        if self._by_question:
            is_kept = ~pairing.is_hindsight(forecasts, outcomes)
            # Every time is stated in a file, so none that Kafka supplied may look like hindsight.
            latest = np.full(len(arrived) + len(forecasts), np.iinfo(np.int64).min)
            np.maximum.at(latest, first[is_kept], forecasts["time"][is_kept])
            outcomes["time"] = np.maximum(outcomes["time"], latest[first])
        return {
            "is_kept": is_kept,
            "time": forecasts["time"],
            "p": forecasts["p"],
            "y": outcomes["y"],
            "resolved": outcomes["time"],
            "execution": pairing.execution_of_pairs(forecasts, outcomes),
            "outcome_place": np.r_[outcome_places, -1].take(first, mode="clip"),
        }

    def _cells(self) -> dict[str, Cell]:
        """The export's columns, by heading."""
        settings = self._settings
        words = outcome_words(settings)
        cells = {role: Cell(f"nullif(f.{role}, '')") for role in ROLES["predictions"]}
        if not self._by_question:
            del cells["question"]
        if not writes_percent(settings):
            cells["probability"] = Cell("f.p", "DOUBLE")
        kind = "INTEGER" if all(isinstance(word, int) for word in words.values()) else "VARCHAR"
        choices = " ".join(f"WHEN {code} THEN {literal(word)}::{kind}" for code, word in words.items())
        executed = f"CASE f.execution WHEN {EXECUTED} THEN true WHEN {NOT_EXECUTED} THEN false END"
        cells |= {
            "executed": Cell(executed, "BOOLEAN"),
            "outcome": Cell(f"CASE f.y {choices} END", kind),
            "resolved": Cell(f"CASE WHEN f.y != {UNRESOLVED} THEN strftime(make_timestamp_ms(f.resolved), {_ISO}) END"),
            "time": Cell(f"strftime(make_timestamp_ms(f.time), {_ISO})"),
        }
        served = (
            Cell("nullif(f.served, 'nan')", "DOUBLE"),
            Cell("CASE WHEN f.served != 'nan' THEN f.version END", "BIGINT"),
        )
        further = [("served", *named) for named in zip(OUTPUT_FIELDS, served, strict=True)]
        further += [("prediction", *named) for named in self._others["predictions"].cells("f.others")]
        further += [("outcome", *named) for named in self._others["outcomes"].cells("f.outcome_others")]
        return {PLAIN_NAMES[role]: cell for role, cell in cells.items()} | with_headings(settings, further)
