"""The records of the two input topics as one log: a row for each forecast, with its outcome if it has one."""

from itertools import compress
from pathlib import Path

import msgspec
import numpy as np

from monitor.arrays import Ints
from monitor.records.fields import ROLES, SIDES, Side, sources
from monitor.records.logs.database import Database, literal
from monitor.records.logs.plain import as_records, outcome_words, plain_forecasts, plain_outcomes
from monitor.records.logs.roles import PLAIN_NAMES
from monitor.records.logs.sources import Cell
from monitor.records.logs.writing import write_table
from monitor.records.rows import Columns, Rows
from monitor.records.values import UNRESOLVED
from monitor.settings import Settings

_ROW_FIELDS = {"key": "UBIGINT", "key_low": "UBIGINT", "stated": "BOOLEAN", "ms": "BIGINT", "arrival": "BIGINT"}
_ISO = "'%Y-%m-%dT%H:%M:%S.%gZ'"


class JoinedLog:
    """Follows the join's rules: the first forecast with an id and the first outcome stand."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._paths = {side: database.new_path() for side in SIDES}
        for path in self._paths.values():
            path.touch()
        self.rejected = 0

    def add(self, side: Side, built: Rows, columns: Columns, stamps: Ints) -> None:
        values = (plain_forecasts if side == "predictions" else plain_outcomes)(built, columns, self._settings)
        rows, kept = built.rows, built.reasons == 0
        self.rejected += int(np.count_nonzero(~kept))
        if side == "outcomes":
            kept &= rows["y"] != UNRESOLVED
        fields = (rows["key"], rows["key_low"], rows["stated"], rows["time"], stamps)
        values |= {name: field.tolist() for name, field in zip(_ROW_FIELDS, fields, strict=True)}
        with self._paths[side].open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(compress(as_records(values), kept.tolist())))

    def write(self, destination: Path, start_ms: int | None, end_ms: int | None, now_ms: int) -> int:
        """The forecasts made in [start_ms, end_ms), in time order. Returns how many there are."""
        settings, by_question = self._settings, "question" in sources(self._settings, "predictions")
        is_number = all(isinstance(word, int) for word in outcome_words(settings).values())
        outcome, resolved = "o.outcome", "o.ms"
        if (horizon := settings.join.horizon) and settings.join.missing_outcome is not None:
            silence = f"CASE WHEN o.key IS NULL AND p.ms + {horizon} <= {now_ms} THEN"
            outcome = (
                f"coalesce({outcome}, {silence} {literal(outcome_words(settings)[settings.join.missing_outcome])} END)"
            )
            resolved = f"coalesce({resolved}, {silence} p.ms + {horizon} END)"
        conditions = ["true"]
        if by_question:  # every time is stated in a file, so none that Kafka supplied may look like hindsight
            conditions.append("(p.stated AND o.stated AND p.ms > o.ms) IS NOT true")
            latest = "max(p.ms) OVER (PARTITION BY p.key, p.key_low)"
            resolved = f"CASE WHEN {resolved} < {latest} THEN {latest} ELSE {resolved} END"
        conditions += [f"p.ms {sign} {edge}" for sign, edge in ((">=", start_ms), ("<", end_ms)) if edge is not None]
        cells = {role: Cell(f"p.{role}") for role in ROLES["predictions"] if by_question or role != "question"}
        if not (settings.probability.scale == "percent" or settings.probability.labels):
            cells["probability"] = Cell("p.probability::DOUBLE", "DOUBLE")
        cells |= {
            "executed": Cell("coalesce(o.executed, p.executed)::BOOLEAN", "BOOLEAN"),
            "outcome": Cell(f"{outcome}::INTEGER", "INTEGER") if is_number else Cell(outcome),
            "resolved": Cell(f"strftime(make_timestamp_ms({resolved}), {_ISO})"),
            "time": Cell(f"strftime(make_timestamp_ms(p.ms), {_ISO})"),
        }
        rest = f"""FROM {self._firsts("predictions", ", id, stream")} AS p
            LEFT JOIN {self._firsts("outcomes", "")} AS o USING (key, key_low)
            WHERE {" AND ".join(conditions)} ORDER BY p.ms, p.place"""
        return write_table(self._database, {PLAIN_NAMES[role]: cell for role, cell in cells.items()}, rest, destination)

    def _firsts(self, side: Side, more_keys: str) -> str:
        columns = dict.fromkeys(ROLES[side], "VARCHAR") | _ROW_FIELDS
        lines = f"read_json({literal(self._paths[side])}, format = 'newline_delimited', columns = {columns})"
        return f"""(FROM (SELECT *, row_number() OVER () AS place FROM {lines})
            QUALIFY row_number() OVER (PARTITION BY key, key_low{more_keys} ORDER BY arrival, place) = 1)"""
