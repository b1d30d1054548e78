"""Reports written out by hand, for tests of what shows them."""

from datetime import UTC, datetime

from monitor.report.document import (
    Breakdown,
    CalibratorReport,
    Counts,
    Course,
    Decile,
    Incident,
    JoinHealth,
    Report,
    StreamReport,
    Summary,
)


def incident(**fields):
    usual = {
        "number": 1,
        "onset": datetime(2024, 5, 1, tzinfo=UTC),
        "paged_at": datetime(2024, 5, 9, tzinfo=UTC),
        "kind": "overconfident",
        "size_points": 12.0,
    }
    return Incident(**usual | fields)


def stream_report(**fields):
    usual = {
        "state": "ok",
        "verdict": "Calibrated.",
        "overall": Summary(),
        "window": Summary(),
        "baseline": Summary(),
        "course": Course(),
        "deciles": [Decile(decile=decile) for decile in range(10)],
        "drifting_deciles": {},
        "incidents": [],
        "warnings": [],
        "calibrator": CalibratorReport(pool="default"),
        "breakdown": Breakdown(),
        "join": JoinHealth(),
    }
    return StreamReport(**usual | fields)


def report_of(streams, **fields):
    return Report(**{"counts": Counts(), "streams": streams} | fields)
