"""The one document behind `audit --json`, `status --json` and /api/report."""

from datetime import datetime

from msgspec import Struct

from monitor.report.calibration import CalibratorReport
from monitor.report.cause import Breakdown
from monitor.report.drift import Decile, Direction, Incident, State
from monitor.report.notices import Notice
from monitor.report.scores import Course, Summary


class Counts(Struct, kw_only=True):
    """predictions = joined + pending + expired + unobserved + thinned + duplicate_predictions + those rejected."""

    predictions: int = 0
    outcomes: int = 0
    joined: int = 0
    pending: int = 0
    expired: int = 0  # given up on, or annulled
    unobserved: int = 0  # silent at their horizon, where a report may have been lost
    thinned: int = 0
    orphans: int = 0  # outcomes that have met no prediction so far
    late: int = 0  # outcomes that came after their prediction was given up on
    conflicts: int = 0
    duplicate_predictions: int = 0
    duplicate_outcomes: int = 0
    reused_ids: int = 0  # duplicates that came with another probability
    unresolved: int = 0  # outcome records that say "not resolved yet"
    input_lost: int = 0  # records that left an input topic before they were read
    rejected: dict[str, int] = {}
    rejected_predictions: dict[str, int] = {}
    rejected_outcomes: dict[str, int] = {}


class JoinHealth(Struct, kw_only=True):
    pending: int = 0
    coverage: float | None = None  # the share of the window's forecasts that have an outcome
    wait_seconds: float | None = None  # how old a step must be to count as ripe
    ripe_until: datetime | None = None
    newest_forecast: datetime | None = None
    newest_outcome: datetime | None = None


class StreamReport(Struct, kw_only=True):
    state: State
    verdict: str  # one or two sentences
    needs: str | None = None  # what a stream that is warming up still lacks
    overall: Summary
    window: Summary
    baseline: Summary
    course: Course
    deciles: list[Decile]
    drifting_deciles: dict[Direction, int]
    incidents: list[Incident]
    warnings: list[Notice]
    calibrator: CalibratorReport
    breakdown: Breakdown
    join: JoinHealth

    @property
    def open_incident(self) -> Incident | None:
        return next((incident for incident in self.incidents if incident.cleared_at is None), None)


class RejectedExample(Struct):
    reason: str
    origin: str  # file and line
    text: str


class Report(Struct, kw_only=True):
    generated_at: datetime | None = None  # when the judge last published; None before its first report
    step_seconds: float = 86400
    drift_z: float = 1.96
    sample: float = 1.0  # the lowest share of keys that any part of the join keeps
    counts: Counts
    input_lost_at: datetime | None = None  # when a worker last found records gone from an input
    streams: dict[str, StreamReport] = {}
    warnings: list[Notice] = []
    rejected_examples: list[RejectedExample] = []  # in an audit
