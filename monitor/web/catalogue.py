"""Every metric: its name, its meaning, and how it is read from the report. docs/metrics.md is made from this.

A reader returns one value, or for a metric with labels a value for each combination of them. None is "no series".
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar, get_args
from urllib.parse import quote

from monitor.report.document import CalibratorReport, Counts, Direction, Report, State, StreamReport
from monitor.report.vitals import LATENCY_BUCKETS_SECONDS, Vitals
from monitor.settings import Settings

Subject = TypeVar("Subject")
Value = float | datetime | None


class Histogram(NamedTuple):
    cumulative: Mapping[str, int]  # by upper bound, ending with +Inf
    total: float


Reading = Value | Histogram | dict[tuple[str, ...], Value]


@dataclass(frozen=True)
class Metric(Generic[Subject]):
    name: str
    help: str
    source: str | Callable[[Subject], Reading]  # the subject's attribute, as a dotted path, or a reader
    labels: tuple[str, ...] = ()
    is_histogram: bool = False

    @property
    def type(self) -> str:
        if self.is_histogram:
            return "histogram"
        return "counter" if self.name.endswith("_total") else "gauge"

    @cached_property
    def read(self) -> Callable[[Subject], Reading]:
        return attrgetter(self.source) if isinstance(self.source, str) else self.source


class Section(Generic[Subject]):
    """Metrics that are read from one kind of thing. `label` says which one of them a series is about."""

    def __init__(self, title: str, label: str | None, *metrics: Metric[Subject]) -> None:
        self.title = title
        self.label = label
        self.metrics = metrics


class Totals(NamedTuple):
    report: Report
    counts: Counts
    settings: Settings


class Process(NamedTuple):
    settings: Settings
    started_at: float
    release: str


def _by_decile(name: str, help: str, field: str) -> Metric[StreamReport]:
    return Metric(name, help, lambda s: {(str(d.decile),): getattr(d, field) for d in s.deciles}, ("decile",))


def _by_topic(name: str, help: str, read: Callable[[Counts], tuple[int, int]]) -> Metric[Totals]:
    def reading(totals: Totals) -> Reading:
        predictions, outcomes = read(totals.counts)
        return {(totals.settings.predictions,): predictions, (totals.settings.outcomes,): outcomes}

    return Metric(name, help, reading, ("topic",))


def _rejected(totals: Totals) -> Reading:
    counts, settings = totals.counts, totals.settings
    topics = {settings.predictions: counts.rejected_predictions, settings.outcomes: counts.rejected_outcomes}
    return {(topic, reason): n for topic, reasons in topics.items() for reason, n in reasons.items()}


def _last_changes(stream: StreamReport) -> Reading:
    changes = stream.breakdown.changes
    return {(what,): max((c.at for c in changes if c.what == what), default=0) for what in ("model", "prompt")}


def _spellings(name: str) -> Reading:
    """Beside quotes and backslashes, $ and [ are escaped, which Grafana would take for the start of a variable."""
    escaped = re.sub(r"""["'`\\$\[\x00-\x1f]""", lambda match: f"\\x{ord(match[0]):02x}", name)
    return {(quote(name, safe=""), escaped): 1}


def _held_out(calibrator: CalibratorReport) -> Reading:
    served = next((e for e in calibrator.history if e.version == calibrator.version and e.action == "fit"), None)
    return {("raw",): served.held_out_raw_brier, ("calibrated",): served.held_out_brier} if served else None


def _latency(vitals: Vitals) -> Reading:
    bounds = (*map(str, LATENCY_BUCKETS_SECONDS), "+Inf")
    return Histogram(dict(zip(bounds, accumulate(vitals.latency_counts), strict=True)), vitals.latency_sum_seconds)


# The name's ending, the Summary field and the meaning of each score.
_SCORES = (
    ("pairs", "n", "Pairs"),
    ("positives", "positives", "Pairs whose outcome is 1"),
    ("log_loss", "log_loss", "Log loss"),
    ("ece", "ece", "Expected calibration error"),
    ("reliability", "reliability", "Murphy reliability (0 is calibrated)"),
    ("resolution", "resolution", "Murphy resolution (0 tells nothing apart)"),
    ("mcb", "mcb", "CORP miscalibration"),
    ("dsc", "dsc", "CORP discrimination"),
    ("uncertainty", "uncertainty", "Brier score of the base rate"),
    ("calibration_intercept", "intercept", "Calibration intercept (0 is calibrated)"),
    ("calibration_intercept_se", "intercept_se", "Standard error of the intercept"),
    ("calibration_slope", "slope", "Calibration slope (1 is calibrated, less is overconfident)"),
    ("calibration_slope_se", "slope_se", "Standard error of the slope"),
)


def _scores(period: str, prefix: str, words: str) -> Section[StreamReport]:
    raw, calibrated = attrgetter(f"{period}.brier"), attrgetter(f"{period}.calibrated_brier")
    brier = Metric[StreamReport](
        f"{prefix}brier",
        f"Brier score of the raw and of the served probabilities, {words}.",
        lambda s: {("raw",): raw(s), ("calibrated",): calibrated(s)},
        ("probability",),
    )
    others = (Metric[Any](prefix + name, f"{help}, {words}.", f"{period}.{field}") for name, field, help in _SCORES)
    return Section(f"Scores {words}", "stream", brier, *others)


DRIFT = Section[StreamReport](
    "Drift",
    "stream",
    Metric("calmon_structural_drift", "1 while an incident is open.", lambda s: s.open_incident is not None),
    Metric(
        "calmon_stream_state",
        "1 for the state that the stream is in: warming_up, ok, drifting or stale.",
        lambda s: {(state,): s.state == state for state in get_args(State)},
        ("state",),
    ),
    Metric(
        "calmon_incident_info",
        "The open incident's kind and likely cause. Both may be revised while it lasts.",
        lambda s: {(i.kind, i.cause): 1} if (i := s.open_incident) else None,
        ("kind", "cause"),
    ),
    Metric(
        "calmon_incident_size_points",
        "The open incident's shift, in points of probability.",
        lambda s: i.size_points if (i := s.open_incident) else None,
    ),
    Metric(
        "calmon_incident_onset_timestamp_seconds",
        "When the open incident's drift began.",
        lambda s: i.onset if (i := s.open_incident) else None,
    ),
    _by_decile("calmon_drift_z", "The decile's shift from the baseline to the window, in standard errors.", "z"),
    Metric(
        "calmon_drifting_deciles",
        "Deciles beyond drift.z in one direction.",
        lambda s: {(direction,): s.drifting_deciles.get(direction, 0) for direction in get_args(Direction)},
        ("direction",),
    ),
    _by_decile("calmon_decile_pairs", "The decile's pairs in the window.", "n"),
    _by_decile("calmon_decile_predicted", "The decile's mean raw probability in the window.", "predicted"),
    _by_decile("calmon_decile_calibrated", "The decile's mean served probability in the window.", "calibrated"),
    _by_decile("calmon_decile_observed", "The decile's rate of positive outcomes in the window.", "observed"),
    Metric(
        "calmon_stream_warning",
        "1 for each warning in the stream's report.",
        lambda s: {(notice.code,): 1 for notice in s.warnings},
        ("code",),
    ),
    Metric("calmon_score_shift", "How far the raw scores' distribution moved, 0 to 1.", "breakdown.score_shift"),
    Metric(
        "calmon_last_change_timestamp_seconds",
        "When the model or the prompt last changed; 0 if it never has.",
        _last_changes,
        ("what",),
    ),
    Metric("calmon_stream_info", "The stream's pool.", lambda s: {(s.calibrator.pool,): 1}, ("pool",)),
    Metric(
        "calmon_calibrator_compensating",
        "1 if the served probabilities remove most of the window's miscalibration.",
        "calibrator.compensating",
    ),
)

WINDOW = _scores("window", "calmon_", "in the window")
BASELINE = _scores("baseline", "calmon_baseline_", "in the baseline")
OVERALL = _scores("overall", "calmon_overall_", "overall")

OUTCOMES = Section[StreamReport](
    "Outcomes and age of the data",
    "stream",
    Metric("calmon_coverage_ratio", "The share of the window's forecasts that have an outcome.", "join.coverage"),
    Metric("calmon_stream_pending", "The stream's forecasts that wait for an outcome.", "join.pending"),
    Metric("calmon_ripening_seconds", "How old a step must be before it is judged.", "join.wait_seconds"),
    Metric("calmon_ripe_until_timestamp_seconds", "The end of the newest step that is judged.", "join.ripe_until"),
    Metric("calmon_newest_forecast_timestamp_seconds", "The time of the newest forecast.", "join.newest_forecast"),
    Metric("calmon_newest_outcome_timestamp_seconds", "The time of the newest outcome.", "join.newest_outcome"),
)

NAMES = Section[str](
    "Names",
    "stream",
    Metric(
        "calmon_stream_name_info",
        "The stream's name, percent-encoded and escaped for a PromQL string. The stream dashboard needs it.",
        _spellings,
        ("encoded", "escaped"),
    ),
)

CALIBRATORS = Section[CalibratorReport](
    "Calibrators",
    "pool",
    Metric("calmon_calibrator_version", "The version being served; 0 is the identity.", "version"),
    Metric("calmon_calibrator_pinned", "1 while an operator's pin holds the version.", "pinned"),
    Metric(
        "calmon_calibrator_held_out_brier",
        "Brier score on the later pairs that the served version was promoted on.",
        _held_out,
        ("probability",),
    ),
)

TOTALS = Section[Totals](
    "Records and the join",
    None,
    Metric("calmon_report_timestamp_seconds", "When the judge published this report.", "report.generated_at"),
    _by_topic("calmon_records_read_total", "Records read.", lambda c: (c.predictions, c.outcomes)),
    _by_topic(
        "calmon_records_rejected_total",
        "Records rejected for any reason. It starts at 0, so increase() sees the first one.",
        lambda c: (sum(c.rejected_predictions.values()), sum(c.rejected_outcomes.values())),
    ),
    Metric("calmon_rejected_total", "Records rejected, by reason.", _rejected, ("topic", "reason")),
    _by_topic(
        "calmon_duplicates_total",
        "Records that had been seen before.",
        lambda c: (c.duplicate_predictions, c.duplicate_outcomes),
    ),
    Metric("calmon_joined_total", "Pairs made.", "counts.joined"),
    Metric("calmon_pending", "Predictions that wait for an outcome.", "counts.pending"),
    Metric("calmon_orphans", "Outcomes that have met no prediction so far.", "counts.orphans"),
    Metric("calmon_expired_total", "Predictions given up on, or annulled.", "counts.expired"),
    Metric(
        "calmon_unobserved_total",
        "Predictions whose outcome is unknown because records were lost.",
        "counts.unobserved",
    ),
    Metric("calmon_input_lost_total", "Records that left an input topic before they were read.", "counts.input_lost"),
    Metric(
        "calmon_input_lost_timestamp_seconds",
        "When a worker last found records gone from an input. There is no series until one does.",
        "report.input_lost_at",
    ),
    Metric("calmon_late_total", "Outcomes that came after their prediction expired.", "counts.late"),
    Metric("calmon_conflicts_total", "Outcomes that contradict an earlier one.", "counts.conflicts"),
    Metric("calmon_thinned_total", "Predictions left out of the join by sampling.", "counts.thinned"),
    Metric("calmon_join_sample_ratio", "The lowest share of keys that a part of the join keeps.", "report.sample"),
    Metric("calmon_drift_z_threshold", "The judge's drift.z.", "report.drift_z"),
    Metric(
        "calmon_warning",
        "1 for each warning that concerns no single stream.",
        lambda totals: {(notice.code,): 1 for notice in totals.report.warnings},
        ("code",),
    ),
)

WORKER = Section[Process](
    "The worker",
    None,
    Metric(
        "calmon_worker_info",
        "The worker's --name and release.",
        lambda p: {(p.settings.name, p.release): 1},
        ("name", "version"),
    ),
    Metric("calmon_worker_start_timestamp_seconds", "When the worker started.", "started_at"),
    Metric("calmon_join_memory_limit_bytes", "The worker's join.max_memory.", "settings.join.max_memory"),
)

STAGES = Section[Vitals](
    "The worker's stages",
    "stage",
    Metric("calmon_broker_up", "1 while the stage reaches the broker.", "broker_up"),
    Metric("calmon_stage_turned_timestamp_seconds", "When the stage's loop last turned.", "turned_at"),
    Metric("calmon_stage_failed", "1 if the stage has stopped; /readyz says why.", lambda v: v.failure is not None),
    Metric(
        "calmon_stage_waiting",
        "1 while the stage waits for something, such as its broker; /readyz says what.",
        lambda vitals: bool(vitals.waiting),
    ),
    Metric("calmon_stage_restoring", "1 while the stage starts, or starts again.", "restoring"),
    Metric("calmon_stage_partitions", "Partitions assigned to the stage.", "partitions"),
    Metric("calmon_stage_lag_records", "Records that the stage has yet to read.", "lag"),
    Metric("calmon_stage_records_total", "Records that the stage has processed.", "records"),
    Metric("calmon_stage_commits_total", "Transactions committed.", "commits"),
    Metric("calmon_stage_aborts_total", "Transactions aborted.", "aborts"),
    Metric("calmon_stage_state_bytes", "Memory held by the stage's state.", "state_bytes"),
)

LATENCY = Section[Vitals](
    "Latency",
    None,
    Metric(
        "calmon_latency_seconds",
        "From a prediction's Kafka timestamp to the commit of its output.",
        _latency,
        is_histogram=True,
    ),
)

PER_STREAM = (DRIFT, WINDOW, BASELINE, OVERALL, OUTCOMES)
SECTIONS: tuple[Section[Any], ...] = (*PER_STREAM, NAMES, CALIBRATORS, TOTALS, WORKER, STAGES, LATENCY)
