"""SQL that reads dates and times as people and spreadsheets spell them. No zone means UTC."""

from typing import Literal

from monitor.errors import UsageError
from monitor.files.database import literal
from monitor.files.sources import Cell, Source

DateOrder = Literal["day_first", "month_first"]

# A date in any spelling, then perhaps a clock time, AM or PM, and a zone.
_PARTS = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(.*?)"
    r"(?:[T ,]+(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)? ?(?:Z|UTC|GMT)? ?([+-]\d\d(?::?\d\d)?)?)?$"
)
_PART_NAMES = "['date', 'hour', 'minute', 'second', 'half', 'zone']"
# Two-digit years are not read after hyphens: 18-09-01 could as well start with its year.
_DAY_AND_MONTH = r"^(\d\d?)(?:[-/.] ?(\d\d?)[-/.] ?\d{4}|[/.](\d\d?)[/.]\d\d)(?:\D|$)"
_YEAR_FIRST = r"^\d{4}\D"
_COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
_NAMED_MONTH_FORMATS = ["%d-%b-%y", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"]
_ORDERED_FORMATS = {"day_first": ["%d-%m-%y", "%d-%m-%Y"], "month_first": ["%m-%d-%y", "%m-%d-%Y"]}
MONTHS = 12
_YEAR_1000_MS = -30_610_224_000_000


def iso_ms(cell: Cell) -> str:
    """Epoch milliseconds of a typed or ISO 8601 time, which is the quick case; otherwise null."""
    if cell.type.startswith(("TIMESTAMP", "DATE")):
        return f"epoch_ms({cell.sql}::TIMESTAMPTZ)"
    if cell.type != "VARCHAR":
        return "NULL::BIGINT"
    return f"CASE WHEN {cell.sql} LIKE '____-%' THEN epoch_ms(try_cast({cell.sql} AS TIMESTAMPTZ)) END"


def spelled_ms(text: str, order: DateOrder | None) -> str:
    """Epoch milliseconds of any other spelling. Without an `order`, 01/09/2018 gives null."""
    if order is None:
        return _any_spelling_ms(text, order)
    # What spreadsheets write is tried first: taking a text apart costs five times as much.
    usual = [_ORDERED_FORMATS[order][-1] + clock for clock in (" %H:%M:%S", " %H:%M", "")]
    parsed = f"epoch_ms(try_strptime(replace(replace({text}, '/', '-'), '.', '-'), {usual}))"
    quick = f"nullif(greatest({parsed}, {_YEAR_1000_MS}), {_YEAR_1000_MS})"  # %Y would take 18 for the year 18
    return f"coalesce({quick}, {_any_spelling_ms(text, order)})"


def _any_spelling_ms(text: str, order: DateOrder | None) -> str:
    dashed = "regexp_replace(part.date, '[-/., ]+', '-', 'g')"
    ordered = f"try_strptime({dashed}, {_ORDERED_FORMATS[order]})" if order else "NULL"
    date = f"""CASE WHEN regexp_matches(part.date, {literal(_YEAR_FIRST)}) THEN try_strptime({dashed}, '%Y-%m-%d')
        WHEN regexp_matches(part.date, {literal(_DAY_AND_MONTH)}) THEN {ordered}
        ELSE try_strptime({dashed}, {_NAMED_MONTH_FORMATS}) END"""
    hour = """CASE WHEN part.half = '' THEN try_cast(part.hour AS INTEGER)
        ELSE try_cast(part.hour AS INTEGER) % 12 + 12 * (upper(part.half) = 'PM')::INTEGER END"""
    clock = f"""CASE WHEN part.hour = '' THEN '' ELSE
        ' ' || {hour} || ':' || part.minute || ':' || coalesce(nullif(replace(part.second, ',', '.'), ''), '00')
        || part.zone END"""
    instant = f"epoch_ms(try_cast(({date})::DATE::VARCHAR || {clock} AS TIMESTAMPTZ))"
    parts = f"regexp_extract({text}, {literal(_PARTS)}, {_PART_NAMES})"
    return f"""CASE WHEN regexp_full_match({text}, {literal(_COMPACT)}) THEN epoch_ms(try_strptime({text}, '%Y%m%d'))
        WHEN try_cast({text} AS DOUBLE) IS NULL THEN list_transform([{parts}], lambda part: {instant})[1] END"""


def date_order(source: Source, cells: list[Cell]) -> DateOrder | None:
    """Which comes first, from every date in the file's time columns. None if no date leaves room for doubt."""
    texts = ", ".join(cell.text for cell in cells)
    [(example, day_first, month_first)] = source.database.fetch(
        source.name,
        f"""SELECT first(text), first(text) FILTER (part.a::INTEGER > {MONTHS}),
                   first(text) FILTER ((part.b || part.c)::INTEGER > {MONTHS})
            FROM (SELECT text, regexp_extract(text, {literal(_DAY_AND_MONTH)}, ['a', 'b', 'c']) AS part
                  FROM (SELECT unnest([{texts}]) AS text FROM {source.table})
                  WHERE regexp_matches(text, {literal(_DAY_AND_MONTH)}))""",
    )
    if example is None:
        return None
    if (day_first is None) != (month_first is None):
        return "day_first" if day_first else "month_first"
    doubt = f"has both {day_first!r} and {month_first!r}" if day_first else f"has only dates like {example!r}"
    raise UsageError(
        f"{source.name} {doubt}: which comes first, the day or the month? "
        "Add --set time.date_order=day_first or --set time.date_order=month_first"
    )
