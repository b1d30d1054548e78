"""The rows of a log that were refused: examples of them, and the setting that would let them in."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from monitor.arrays import Array, Ints
from monitor.errors import UsageError
from monitor.files.scan import Scan
from monitor.records.fields import KEY_ROLES, TIME_ROLES
from monitor.records.rows import REASONS
from monitor.report.document import RejectedExample
from monitor.report.notices import Notice

EXAMPLES_PER_REASON = 3
LONGEST_EXAMPLE = 80
NOTICEABLE_SHARE = 0.05
# Where more than this share is refused for how its values are written, the rest is likely misread too: 1 as 100%.
MISREAD_SHARE = 0.5

# By a word of the reason. For any other reason, all of the row's cells are shown.
_ROLES_AT_FAULT = {"probability": ["probability"], "id": KEY_ROLES, "time": TIME_ROLES, "outcome": ["outcome"]}
_MENDS = {
    "probability_out_of_range": "If they are percentages, add --set probability.scale=percent; if they are ordinals, "
    "give each its probability, as in --set probability.labels.4=0.7",
    "bad_probability": "If they are labels, give each its probability, as in --set probability.labels.HIGH=0.8",
    "bad_outcome": "Name the words for each result, as in --set outcome.positive=up --set outcome.negative=down "
    "--set outcome.annulled=void",
    "bad_time": "Write times as ISO 8601, dates or epoch seconds, or add --field time= to do without them",
    "extra_cells": "A cell that holds the separator, such as a decimal comma, needs quotes",
}


class _Example(NamedTuple):
    position: int
    reason: str
    stream: int


class Rejects:
    def __init__(self) -> None:
        self._read: Counter[Scan] = Counter()
        self._refused: defaultdict[Scan, Counter[str]] = defaultdict(Counter)
        self._examples: defaultdict[Scan, list[_Example]] = defaultdict(list)

    def note(self, scan: Scan, positions: Ints, reasons: Array, stream: int = 0) -> None:
        self._read[scan] += len(reasons)
        for code in np.flatnonzero(np.bincount(reasons[reasons > 0])).tolist():
            reason, refused = REASONS[code], positions[reasons == code]
            room = max(EXAMPLES_PER_REASON - self._refused[scan][reason], 0)
            self._examples[scan] += [_Example(position, reason, stream) for position in refused[:room].tolist()]
            self._refused[scan][reason] += len(refused)

    def check(self, scan: Scan, filtered: bool = False, may_be_empty: bool = False) -> None:
        """Stop where nothing was read, or where the settings plainly do not fit the file."""
        read, refused = self._read[scan], self._refused[scan]
        if not read and not may_be_empty:
            raise UsageError(f"{scan.source.name} has no rows" + (" that match --where" if filtered else ""))
        for reason, count in refused.most_common(1):
            if refused.total() == read or (reason in _MENDS and count > MISREAD_SHARE * read):
                raise UsageError(self._describe(scan, reason))

    def counts(self) -> Counter[str]:
        return sum(self._refused.values(), Counter())

    def notices(self) -> list[Notice]:
        return [
            Notice("rows_rejected", self._describe(scan, reason) + ".")
            for scan, refused in self._refused.items()
            for reason, count in refused.most_common()
            if count > NOTICEABLE_SHARE * self._read[scan]
        ]

    def examples(self) -> list[RejectedExample]:
        return [shown for scan, examples in self._examples.items() for shown in _shown(scan, sorted(examples))]

    def _describe(self, scan: Scan, reason: str) -> str:
        [example] = _shown(scan, [next(example for example in self._examples[scan] if example.reason == reason)])
        found = (
            f"{self._refused[scan][reason]:,} of {self._read[scan]:,} rows are rejected as {reason} "
            f"({example.origin}: {example.text})"
        )
        return f"{found}. {_MENDS[reason]}" if reason in _MENDS else found


def _shown(scan: Scan, examples: list[_Example]) -> list[RejectedExample]:
    """Go back to the file for the cells at fault. Rows count from 1 below the header, and empty lines do not count."""
    if not examples:
        return []
    probabilities = list(scan.roles.probabilities.values())
    cells = [*probabilities, *scan.roles.cells.values()]
    positions = sorted({example.position for example in examples})
    found = scan.source.database.fetch(
        scan.source.name,
        f"""SELECT * FROM (SELECT row_number() OVER () - 1 AS position, {", ".join(cell.text for cell in cells)}
            FROM {scan.source.table}) WHERE position IN {tuple(positions)} LIMIT {len(positions)}""",
    )
    rows = {position: texts for position, *texts in found}
    shown = []
    for position, reason, stream in examples:
        texts = dict(zip(scan.roles.cells, rows[position][len(probabilities) :], strict=True))
        if probabilities:
            texts = {"probability": rows[position][stream], **texts}
        at_fault = next((roles for word, roles in _ROLES_AT_FAULT.items() if word in reason.split("_")), texts)
        text = ", ".join(f"{role} {texts[role][:LONGEST_EXAMPLE]!r}" for role in at_fault if role in texts)
        origin = f"{scan.source.name}, row {position + 1}"
        shown.append(RejectedExample(reason, origin, "not a JSON object" if reason == "not_json" else text))
    return shown
