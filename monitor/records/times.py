"""What a time may look like, in a record or in a file, and which instant it means. No zone means UTC.

Texts that differ only in their digits have one *shape*, such as `0000-00-00T00:00Z`. The patterns here are matched once
for each shape, to learn where the year, the month and the rest stand. numpy then reads those digits in all the texts.
"""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, Literal, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from monitor.arrays import Array, Floats, Ints, Mask
from monitor.records.columns import Column, Texts, as_list, coded
from monitor.records.values import MISSING_WORDS
from monitor.settings import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS

NO_TIME, BAD_TIME = -(2**63), -(2**63) + 1
FIRST_MS, LAST_MS = -30_610_224_000_000, 253_402_214_400_000  # the years 1000 to 9999
_SECONDS_BELOW = 1e11  # as seconds this is the year 5138, as milliseconds 1973
_ROUNDING_MS = 5e-4  # above the error of a float, and below a microsecond
_LONGEST_BYTES = 100
_ZERO = np.uint8(ord("0"))
_WIDE_SPACE = re.compile("\N{NO-BREAK SPACE}|\N{NARROW NO-BREAK SPACE}".encode())
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_OF_NAME = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, None)}

# The patterns see shapes in lower case, so 0 stands for any digit.
_NUMBER = re.compile(r"\s*([-+]?(?:0+\.?0*|\.0+)(?:e[-+]?0+)?)\s*")
_ISO_DATES = (
    r"(?P<year>0000)(?P<dash>-?)(?P<month>00)(?P=dash)(?P<day>00)",
    r"(?P<year>0000)-?w(?P<week>00)(?:-?(?P<weekday>0))?",
)
_SPELLED_DATES = (
    r"(?P<year>0000)[-/., ]+(?P<month>00?)[-/., ]+(?P<day>00?)",
    r"(?P<day>00?)[-/., ]+(?P<month_name>[a-z]+)[-/., ]+(?P<year>0000|00)",
    r"(?P<month_name>[a-z]+)[-/., ]+(?P<day>00?)[-/., ]+(?P<year>0000)",
    # Two-digit years are not read after hyphens: 18-09-01 could as well start with its year.
    r"(?P<first>00?)[-/.] ?(?P<then>00?)[-/.] ?(?P<year>0000|(?<=[/.])00)",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = (
    r"(?:[t_ ,]+(?P<hour>00|0(?=:))(?::?(?P<minute>00)(?::?(?P<second>00)(?:[.,](?P<fraction>0{1,3})0*)?)?)?"
    r"\s*(?P<half>[ap]m)?)?"
)
_OFFSET = r"(?P<sign>[-+])(?P<zone_hour>00)(?::?(?P<zone_minute>00)(?::?(?P<zone_second>00))?)?"
_ZONE = rf"\s*(?:z|utc|gmt)?\s*(?(hour)(?:{_OFFSET})?)\s*"
_NAMED_ZONE = r"(?(hour) (?P<zone_name>[a-z][-a-z_/]+))\s*"
_IN_RECORDS = [rf"\s*{date}{_CLOCK}{_ZONE}" for date in _ISO_DATES]
_IN_FILES = [rf"\s*{_WEEKDAY}{date}{_CLOCK}(?:{_ZONE}|{_NAMED_ZONE})" for date in (*_ISO_DATES, *_SPELLED_DATES)]
# The fields that add up to the time of day and to the zone's offset: what one counts, and how many there may be.
_CLOCK_FIELDS = {"hour": (HOUR_MS, 24), "minute": (MINUTE_MS, 59), "second": (SECOND_MS, 59), "fraction": (1, 999)}
_ZONE_FIELDS = {"zone_hour": (HOUR_MS, 23), "zone_minute": (MINUTE_MS, 59), "zone_second": (SECOND_MS, 59)}


class Dialect(NamedTuple):
    """How a column is read. Only a file may spell its dates as people and spreadsheets do, or name a time zone."""

    ends_day: bool = False  # a date without a time means the last millisecond of that day, not the first
    is_file: bool = False
    date_order: Literal["day_first", "month_first"] | None = None


class DateOrderError(Exception):
    """A file has a date like 01/09/2018, and its dialect does not say whether the day or the month comes first."""


def parse_times(column: Column | Texts, dialect: Dialect = Dialect()) -> Ints:  # noqa: B008
    """Epoch milliseconds, with NO_TIME where there is none, and BAD_TIME where it cannot be read.

    >>> parse_times(["1970-01-02T01:00+01:00", 86400, "1970-W01-5", "2.1.1970"]).tolist() == [DAY_MS] * 3 + [BAD_TIME]
    True
    >>> parse_times(["2.1.1970", "Jan 2, 1970 12:00 AM"], Dialect(is_file=True, date_order="day_first")).tolist()
    [86400000, 86400000]
    """
    if isinstance(column, np.ndarray) and column.dtype == "datetime64[ms]":  # a file's reader has parsed them
        return column.view(np.int64)
    if not isinstance(column, Texts):
        values = as_list(column)
        try:
            column = Texts.of(values)
        except TypeError:  # not all are text
            if set(map(type, values)) <= {int, float} and max(map(abs, values)) < 1e18:
                return checked_ms(_epoch_ms(np.array(values, np.float64)))
            column = Texts.of(list(map(_as_text, values)))
    epoch_ms = np.full(len(column), np.nan)
    for rows, shape, characters in _by_shape(column):
        epoch_ms[rows] = _read(shape, characters, dialect) if len(shape) <= _LONGEST_BYTES else np.inf
    return checked_ms(epoch_ms)


def checked_ms(epoch_ms: Floats) -> Ints:
    """The same as integers, with NO_TIME for NaN, and BAD_TIME outside the years 1000 to 9999."""
    valid = (epoch_ms >= FIRST_MS) & (epoch_ms <= LAST_MS)
    if valid.all():
        return epoch_ms.astype(np.int64)
    times = np.where(valid, epoch_ms, 0).astype(np.int64)
    times[~valid] = np.where(np.isnan(epoch_ms[~valid]), NO_TIME, BAD_TIME)
    return times


def _as_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    return str(value) if type(value) in (str, int, float) else "neither text nor a number"


def _by_shape(texts: Texts) -> Iterator[tuple[Ints, bytes, Array]]:
    """For each shape, which rows have it, and their bytes as a matrix. Empty texts are left out."""
    for rows, found in texts.by_length():
        characters = found.view(np.uint8).reshape(len(rows), -1)
        digits = characters - _ZERO  # any other character gives more than 9
        shapes = (characters - digits * (digits <= 9).view(np.uint8)).view(found.dtype).ravel()
        if shapes[1:].tobytes() == shapes[:-1].tobytes():  # as one program writes them
            yield rows, shapes[0].tobytes(), characters
            continue
        column = coded(shapes.tolist())
        groups = np.split(column.codes.argsort(), np.bincount(column.codes).cumsum()[:-1])
        for shape, group in zip(column.distinct, groups, strict=True):
            yield rows[group], shape, characters[group]


def _read(shape: bytes, characters: Array, dialect: Dialect) -> Floats | float:
    """Epoch milliseconds of texts of one shape: NaN where they say that there is no time, and infinite if bad."""
    text = _WIDE_SPACE.sub(lambda space: b" " * len(space[0]), shape).lower().decode("latin-1")  # a letter for a byte
    if text.strip() in MISSING_WORDS or text.strip() == "nan":
        return np.nan
    if (number := _NUMBER.fullmatch(text)) and not (dialect.is_file and number[1] == "00000000"):
        digits = np.ascontiguousarray(characters[:, number.start(1) : number.end(1)])
        return _epoch_ms(digits.view(f"S{len(number[1])}").ravel().astype(np.float64))
    matches = (re.fullmatch(pattern, text) for pattern in (_IN_FILES if dialect.is_file else _IN_RECORDS))
    if not (match := next(filter(None, matches), None)):
        return np.inf
    words = match.groupdict()
    fields = _fields(match, characters)
    days, valid = _days(words, fields, dialect)
    if number:  # 20180913 is a date only in the years in which it can hardly be anything else
        valid &= (fields["year"] >= 1900) & (fields["year"] <= 2099)
    if not words["hour"]:
        return np.where(valid, days * DAY_MS + (DAY_MS - 1) * dialect.ends_day, np.inf)
    if words["half"]:
        fields["hour"] = fields["hour"] % 12 + 12 * (words["half"] == "pm")
    clock_ms = _duration_ms(fields, _CLOCK_FIELDS, valid)
    valid &= clock_ms <= DAY_MS
    local_ms = days * DAY_MS + clock_ms
    offset_ms = _duration_ms(fields, _ZONE_FIELDS, valid) * (-1 if words["sign"] == "-" else 1)
    if words.get("zone_name"):
        offset_ms = _offsets_ms(shape[slice(*match.span("zone_name"))].decode(), local_ms.clip(FIRST_MS, LAST_MS))
    return np.where(valid, local_ms - offset_ms, np.inf)


def _fields(match: re.Match[str], characters: Array) -> dict[str, Ints]:
    """For each named group that holds digits, the number that they make in each text. A fraction is in thousandths."""
    names = [name for name, found in match.groupdict().items() if found and found[0] == "0"]
    weights = np.zeros((len(names), characters.shape[1]), np.float32)  # exact for four digits, and quick to multiply
    for place, name in enumerate(names):
        start, stop = match.span(name)
        places = 3 if name == "fraction" else stop - start
        weights[place, start:stop] = (1000, 100, 10, 1)[-places:][: stop - start]
    numbers = weights @ (characters - _ZERO).astype(np.float32).T
    return dict(zip(names, numbers.astype(np.int64), strict=True))


def _days(words: dict[str, Any], fields: dict[str, Ints], dialect: Dialect) -> tuple[Ints, Mask]:
    """Days since 1970, and whether each date exists."""
    year = fields["year"]
    if len(words["year"]) == 2:
        year = year + np.where(year < 69, 2000, 1900)  # as in POSIX
    if "week" in fields:  # ISO 8601: a week belongs to the year that has its Thursday
        new_year = _month_starts(12 * year)
        weekday: Any = fields.get("weekday", 1)
        thursday = new_year + -new_year % 7 + 7 * (fields["week"] - 1)  # day 0 was a Thursday
        is_in_year = (thursday >= new_year) & (thursday < _month_starts(12 * year + 12))
        return thursday + weekday - 4, is_in_year & (weekday >= 1) & (weekday <= 7)
    if "first" in fields:
        if dialect.date_order is None:
            raise DateOrderError
        names = ("day", "month") if dialect.date_order == "day_first" else ("month", "day")
        fields = dict(zip(names, (fields["first"], fields["then"]), strict=True))
    month = fields.get("month", _MONTH_OF_NAME.get(words.get("month_name", ""), 0))
    months = 12 * year + month
    days = _month_starts(months - 1) + fields["day"] - 1
    return days, (month >= 1) & (month <= 12) & (fields["day"] >= 1) & (days < _month_starts(months))


def _month_starts(months: Ints) -> Ints:
    """The day on which each month begins, for months counted from January of the year 0."""
    first = months.min()
    span = np.arange(first - 12 * 1970, months.max() - 12 * 1970 + 1).view("datetime64[M]")
    starts: Ints = span.astype("datetime64[D]").view(np.int64).take(months - first)
    return starts


def _duration_ms(fields: dict[str, Ints], parts: dict[str, tuple[int, int]], valid: Mask) -> Any:
    """The sum of those of the parts that are there. It clears `valid` where one is too large."""
    total_ms: Any = 0
    for name in parts.keys() & fields.keys():
        unit_ms, most = parts[name]
        valid &= fields[name] <= most
        total_ms += fields[name] * unit_ms
    return total_ms


def _offsets_ms(zone_name: str, local_ms: Ints) -> Floats | float:
    """A named zone's offsets from UTC at these local times, or infinity if there is no such zone."""
    try:
        offset_at = ZoneInfo(zone_name).utcoffset
    except (KeyError, ValueError, OSError):
        return np.inf
    offsets: Any = map(offset_at, local_ms.view("datetime64[ms]").tolist())
    return np.fromiter(map(timedelta.total_seconds, offsets), np.float64) * SECOND_MS


def _epoch_ms(numbers: Floats) -> Floats:
    """Seconds or milliseconds. A number like 20240131 is refused: as seconds it would be a day in 1970."""
    numbers = np.where((numbers >= 1000_01_01) & (numbers <= 9999_12_31), np.inf, numbers.clip(-1e18, 1e18))
    return np.floor(np.where(np.abs(numbers) < _SECONDS_BELOW, numbers * 1000 + _ROUNDING_MS, numbers))
