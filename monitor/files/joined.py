"""The records of the two input topics as one log: a row for each forecast, with its outcome if it has one."""

from itertools import compress
from pathlib import Path

import msgspec
import numpy as np

from monitor.arrays import Ints, Mask
from monitor.files.database import MAX_LINE_BYTES, Database, literal
from monitor.files.headings import with_headings
from monitor.files.numbers import NumberTable
from monitor.files.other_fields import OtherFields
from monitor.files.plain import as_records, outcome_words, plain_probabilities, plain_texts, writes_percent
from monitor.files.roles import PLAIN_NAMES
from monitor.files.served import Served
from monitor.files.sources import Cell
from monitor.files.writing import is_delimited, write_table
from monitor.records.fields import OUTPUT_FIELDS, ROLES, SIDES, Side, sources
from monitor.records.messages import Decoded
from monitor.records.rows import Rows
from monitor.records.values import UNRESOLVED
from monitor.settings import Settings
from monitor.sums.history import EXECUTED, NOT_EXECUTED

_ROW_FIELDS = ("key", "key_low", "stated", "time", "execution")
_ISO = "'%Y-%m-%dT%H:%M:%S.%gZ'"
_LONGEST_CSV_FIELDS = MAX_LINE_BYTES * 9 // 20  # of each of a row's two records, so that an audit can read the line


class JoinedLog:
    """Follows the join's rules: the first forecast with an id and the first outcome stand."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._forecasts = NumberTable(database, (*_ROW_FIELDS, "arrival", "ident", "fingerprint", "backfill"), ("p",))
        self._outcomes = NumberTable(database, (*_ROW_FIELDS, "arrival", "y"))
        self._texts = database.new_path()  # a line for each of the forecasts
        self._texts.touch()
        self._text_roles = {"id"}
        self._others = {side: OtherFields(database, settings, side) for side in SIDES}
        self.served = Served(database, settings)
        self.rejected = 0

    @property
    def shortened(self) -> int:
        """How many records had a field that was too long for the file written."""
        return sum(others.shortened for others in self._others.values())

    def add(self, side: Side, built: Rows, decoded: Decoded, stamps: Ints, backfill: Mask | None) -> None:
        rows, kept = built.rows, built.reasons == 0
        self.rejected += int(np.count_nonzero(~kept))
        backfill = np.zeros_like(kept) if backfill is None else backfill
        numbers = {name: rows[name] for name in _ROW_FIELDS} | {"arrival": stamps, "backfill": backfill}
        if side == "outcomes":
            table = self._outcomes
            kept &= rows["y"] != UNRESOLVED
            numbers["y"] = rows["y"]
        else:
            table = self._forecasts
            numbers |= {"ident": rows["ident"], "p": rows["p"], "fingerprint": self.served.fingerprints(rows)}
            self._add_texts(built, decoded, kept)
        places = table.size + kept.cumsum() - 1
        for is_backfill in (False, True):
            chosen = kept & (backfill == is_backfill)
            objects = list(compress(decoded.objects, chosen.tolist()))
            self._others[side].add(places[chosen].tolist(), objects, is_backfill)
        table.append({name: column[kept] for name, column in numbers.items()})

    def _add_texts(self, built: Rows, decoded: Decoded, kept: Mask) -> None:
        values = plain_texts(built, decoded.columns)
        if writes_percent(self._settings):
            values["probability"] = plain_probabilities(built.rows, self._settings)
        if kept.any():
            self._text_roles |= values.keys()
            with self._texts.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(compress(as_records(values), kept.tolist())))

    def write(self, destination: Path, start_ms: int | None, end_ms: int | None, now_ms: int) -> int:
        """The forecasts made in [start_ms, end_ms), in time order. Returns how many there are."""
        settings, by_question = self._settings, "question" in sources(self._settings, "predictions")
        words = outcome_words(settings)
        outcome = f"CASE o.y {' '.join(f'WHEN {code} THEN {literal(word)}' for code, word in words.items())} END"
        resolved = "o.time"
        if (horizon := settings.join.horizon) and settings.join.missing_outcome is not None:
            silence = f"CASE WHEN o.key IS NULL AND p.time + {horizon} <= {now_ms} THEN"
            outcome = f"coalesce({outcome}, {silence} {literal(words[settings.join.missing_outcome])} END)"
            resolved = f"coalesce({resolved}, {silence} p.time + {horizon} END)"
        conditions = ["true"]
        if by_question:  # every time is stated in a file, so none that Kafka supplied may look like hindsight
            conditions.append("(p.stated = 1 AND o.stated = 1 AND p.time > o.time) IS NOT true")
            latest = "max(p.time) OVER (PARTITION BY p.key, p.key_low)"
            resolved = f"CASE WHEN {resolved} < {latest} THEN {latest} ELSE {resolved} END"
        conditions += [f"p.time {sign} {edge}" for sign, edge in ((">=", start_ms), ("<", end_ms)) if edge is not None]
        cells = {
            role: Cell(f"t.{role}" if role in self._text_roles else "NULL::VARCHAR")
            for role in ROLES["predictions"]
            if by_question or role != "question"
        }
        if not writes_percent(settings):
            cells["probability"] = Cell("p.p", "DOUBLE")
        is_number = all(isinstance(word, int) for word in words.values())
        cells |= {
            "executed": Cell(f"coalesce({_executed('o')}, {_executed('p')})", "BOOLEAN"),
            "outcome": Cell(f"({outcome})::INTEGER", "INTEGER") if is_number else Cell(outcome),
            "resolved": Cell(f"strftime(make_timestamp_ms({resolved}), {_ISO})"),
            "time": Cell(f"strftime(make_timestamp_ms(p.time), {_ISO})"),
        }
        further, further_joins = self._further_columns(destination)
        text_types = dict.fromkeys(sorted(self._text_roles), "VARCHAR")
        texts = f"read_json({literal(self._texts)}, format = 'newline_delimited', columns = {text_types})"
        rest = f"""FROM {_firsts(self._forecasts, "key, key_low, ident")} AS p
            JOIN (SELECT *, row_number() OVER () - 1 AS place FROM {texts}) AS t ON t.place = p.place
            LEFT JOIN {_firsts(self._outcomes, "key, key_low")} AS o ON o.key = p.key AND o.key_low = p.key_low
            {further_joins} WHERE {" AND ".join(conditions)} ORDER BY p.time, p.place"""
        columns = {PLAIN_NAMES[role]: cell for role, cell in cells.items()} | further
        return write_table(self._database, columns, rest, destination)

    def _further_columns(self, destination: Path) -> tuple[dict[str, Cell], str]:
        """What was served and the other fields, and the joins that bring them in."""
        served = (("s.probability", "DOUBLE"), ("s.version", "BIGINT"))
        columns = [
            ("served", name, Cell(f"CASE WHEN p.backfill = 0 THEN {sql} END", kind))
            for name, (sql, kind) in zip(OUTPUT_FIELDS, served, strict=True)
        ]
        joins = f"LEFT JOIN {self.served.table()} AS s ON s.fingerprint = p.fingerprint"
        longest = _LONGEST_CSV_FIELDS if is_delimited(destination) else None
        for side, owner, prefix in zip(SIDES, ("p", "o"), ("prediction", "outcome"), strict=True):
            table, cells = self._others[side].table(side, longest)
            if cells:
                columns += [(prefix, name, cell) for name, cell in cells]
                joins += f" LEFT JOIN {table} AS {side} ON {side}.place = {owner}.place"
        return with_headings(self._settings, columns), joins


def _firsts(numbers: NumberTable, keys: str) -> str:
    return f"(FROM {numbers.table()} QUALIFY row_number() OVER (PARTITION BY {keys} ORDER BY arrival, place) = 1)"


def _executed(alias: str) -> str:
    return f"CASE {alias}.execution WHEN {EXECUTED} THEN true WHEN {NOT_EXECUTED} THEN false END"
