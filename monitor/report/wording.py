"""The words and the order that the page and the terminal share."""

from collections import Counter
from datetime import datetime

from monitor.report.document import Counts, Report, StreamReport

MISSING = "–"

# Worst first. A stream that is ok but has warnings is listed before one that is only warming up.
STANDINGS = ("drifting", "stale", "warning", "warming_up", "ok")
LABELS = {
    "warning": "ok with warnings",
    "orphans": "outcomes with no prediction",
    "late": "late outcomes",
    "conflicts": "contradicted outcomes",
    "unresolved": "not resolved yet",
    "input_lost": "lost from the inputs",
}
_ALWAYS_COUNTED = ("predictions", "outcomes", "joined", "pending")
_COUNTED_IF_ANY = (
    *("expired", "unobserved", "thinned", "orphans", "late", "conflicts"),
    *("duplicate_predictions", "duplicate_outcomes", "unresolved", "input_lost"),
)


def label(code: str) -> str:
    """The words for a state, a kind of drift, a cause or a count."""
    return LABELS.get(code, code.replace("_", " "))


def standing(stream: StreamReport) -> str:
    """The state, except that a stream with warnings is never shown as plainly ok."""
    return "warning" if stream.state == "ok" and stream.warnings else stream.state


def worst_first(report: Report) -> list[tuple[str, StreamReport]]:
    """By standing, then by the size of the open incident or else of the miscalibration."""

    def rank(item: tuple[str, StreamReport]) -> tuple[int, float, str]:
        name, stream = item
        if incident := stream.open_incident:
            return 0, -incident.size_points, name
        return STANDINGS.index(standing(stream)), -(stream.overall.mcb or 0), name

    return sorted(report.streams.items(), key=rank)


def count_standings(report: Report) -> dict[str, int]:
    """How many streams have each standing, worst first."""
    counts = Counter(standing(stream) for stream in report.streams.values())
    return {name: counts[name] for name in STANDINGS if counts[name]}


def notable_counts(counts: Counts) -> dict[str, int]:
    """What became of the records, by label. Mishaps that did not happen are left out."""
    names = (*_ALWAYS_COUNTED, *(name for name in _COUNTED_IF_ANY if getattr(counts, name)))
    notable = {label(name): getattr(counts, name) for name in names}
    return notable | ({"rejected": sum(counts.rejected.values())} if counts.rejected else {})


def number(value: float | None, digits: int = 0, sign: str = "") -> str:
    return MISSING if value is None else f"{value:{sign}z,.{digits}f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def moment(at: datetime | None) -> str:
    """A date, with the time of day unless it is midnight."""
    if at is None:
        return MISSING
    return at.date().isoformat() + (f" {at:%H:%M} UTC" if at.hour or at.minute else "")
