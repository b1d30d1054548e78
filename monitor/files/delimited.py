"""Where the table starts in a CSV or TSV file, and what separates its cells."""

import csv
from collections import Counter
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from monitor.errors import UsageError
from monitor.files.database import MAX_LINE_BYTES

SEPARATORS = ",;\t|"
HEAD_LINES = 100  # titles and export details above the header must fit in these
BLOCK_BYTES = 1 << 20


class Layout(NamedTuple):
    separator: str
    header: list[str]
    lines_above_data: int


def plain_name(name: str) -> str:
    """`Predicted Probability ` and `predicted_probability` are one column."""
    return "".join(filter(str.isalnum, name.casefold())) or name.strip()


def find_layout(path: Path, wanted: Collection[str]) -> Layout | None:
    """The header is the row that names most of the `wanted` columns, or else the first one as wide as the table."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(iter(lambda: file.readline(MAX_LINE_BYTES), ""), HEAD_LINES))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    names = {plain_name(name) for name in wanted}
    ranked = []
    for separator in SEPARATORS:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = [Layout(separator, [cell.strip() for cell in row], reader.line_num) for row in reader if any(row)]
        widths = Counter(len(row.header) for row in rows)
        for row in rows:
            known = len(names.intersection(map(plain_name, row.header)))
            rows_as_wide = widths[len(row.header)] if len(row.header) > 1 else 0
            named = sum(bool(cell) for cell in row.header)
            fit = (0, named) if known else (rows_as_wide, 2 * named > len(row.header))
            ranked.append(((known, *fit, -row.lines_above_data), row))
    return max(ranked)[1] if ranked else None


def check_quotes(path: Path, name: str, layout: Layout) -> None:
    """Refuse a quote that is never closed: the rows after it would become one cell, and be lost unseen."""
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        if not sum(block.count(b'"') for block in blocks if b'"' in block) % 2:
            return
    with path.open(encoding="utf-8-sig", newline="") as text:
        rows = islice(text, layout.lines_above_data, None)
        reader = csv.reader(rows, delimiter=layout.separator, skipinitialspace=True, strict=True)
        read = 0
        try:
            for _ in reader:
                read = reader.line_num
        except csv.Error:
            raise UsageError(f"{name}, line {layout.lines_above_data + read + 1}: a quote is not closed") from None
