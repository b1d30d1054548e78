"""Templates into HTML. Everything that they print is escaped."""

import base64
import hashlib
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from monitor.report import wording
from monitor.report.document import StreamReport
from monitor.report.vitals import STUCK_AFTER_SECONDS
from monitor.web.page.axes import path, value_axis

MOST_CALENDAR_PERIODS = 120
_MOST_NAMED_PERIODS = 10
_UNIT_SECONDS = {"year": 365 * 86_400, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_LONG_TEXT = 32
_UNIT_AXIS = value_axis([0, 1], intervals=4)


def render(**values: object) -> str:
    return _environment().get_template("page.html").render(values)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return wording.MISSING
    unit = next((unit for unit, size in _UNIT_SECONDS.items() if seconds >= 2 * size or seconds == size), "second")
    return wording.plural(round(seconds / _UNIT_SECONDS[unit]), unit)


def percent(share: float | None) -> str:
    """With more figures near 0 and 1, where rounding would hide a rare rate."""
    if share is None:
        return wording.MISSING
    return f"{share:.{3 if 0 < min(share, 1 - share) < 0.01 else 1}%}"


def points(share: float | None, sign: str = "") -> str:
    return wording.number(None if share is None else 100 * share, 1, sign)


def headline(stream: StreamReport) -> str:
    """The verdict without an open incident's advice, which has its own place on the page."""
    advice = stream.open_incident.advice if stream.open_incident else ""
    return stream.verdict.replace(f" {advice}", "") if advice else stream.verdict


def curve(raw: list[float], calibrated: list[float]) -> str:
    return path(dict.fromkeys(zip(map(_UNIT_AXIS.x, raw), map(_UNIT_AXIS.y, calibrated), strict=True)))


def shorten(text: str) -> str:
    """Enough of a prompt's hash or a long name to tell it from the others."""
    return text if len(text) <= _LONG_TEXT else f"{text[:12]}…{text[-6:]}"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants costs an audit more than it saves
    )
    filters = (wording.label, wording.standing, wording.number, wording.plural, wording.moment)
    environment.filters |= {
        function.__name__: function for function in (*filters, duration, percent, points, shorten, headline)
    }
    style = environment.get_template("page.css").render(most_views=MOST_CALENDAR_PERIODS + _MOST_NAMED_PERIODS)
    environment.globals |= {
        "style": style,
        "style_hash": base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        "count_standings": wording.count_standings,
        "notable_counts": wording.notable_counts,
        "unit_axis": _UNIT_AXIS,
        "curve": curve,
        "served": False,
        "chosen": None,
        "age_seconds": None,
        "note": "",
        "follow": False,
        "outdated_seconds": STUCK_AFTER_SECONDS,
    }
    return environment
