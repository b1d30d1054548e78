"""The one document behind `audit --json`, `status --json` and /api/report, from its parts up to the whole."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from monitor.report.notices import Notice

State = Literal["warming_up", "ok", "drifting", "stale"]
Kind = Literal["overconfident", "underconfident", "too_high", "too_low", "reshaped", "resolution_lost"]
Ending = Literal["recovery", "accept", "rebuild", "delete", "rename"]
Direction = Literal["overconfident", "underconfident", "too_high", "too_low"]
Cause = Literal["prompt_edit", "model_change", "selection", "unexplained"]


class Summary(Struct, kw_only=True):
    """Scores of a set of pairs."""

    start: datetime | None = None
    end: datetime | None = None
    n: int = 0
    positives: int = 0
    negatives: int = 0
    brier: float | None = None
    calibrated_brier: float | None = None
    log_loss: float | None = None
    ece: float | None = None
    reliability: float | None = None
    resolution: float | None = None
    mcb: float | None = None
    dsc: float | None = None
    uncertainty: float | None = None
    intercept: float | None = None
    slope: float | None = None
    intercept_se: float | None = None
    slope_se: float | None = None
    slope_reason: str | None = None  # why the slope is null


class Course(Struct, kw_only=True):
    """Adjacent windows, oldest first, and whether their coefficients differ by more than chance."""

    windows: list[Summary] = []
    unstable: bool = False


class Change(Struct, kw_only=True):
    """A model version or prompt hash taking over from the one before it."""

    at: datetime
    what: Literal["model", "prompt"]
    before: str
    after: str
    shift_points: float | None = None  # of calibration, against the version before
    z: float | None = None


class Slice(Struct, kw_only=True):
    name: str
    n: int
    share: float  # of the window's forecasts
    baseline_share: float | None = None
    predicted: float | None = None
    observed: float | None = None
    residual: float | None = None
    residual_se: float | None = None
    baseline_residual: float | None = None


class Selection(Struct, kw_only=True):
    all: Slice | None = None
    executed: Slice | None = None
    resolved_share: list[float | None] = []  # by decile


class Breakdown(Struct, kw_only=True):
    """Why a stream moved."""

    changes: list[Change] = []
    segments: list[Slice] = []
    models: list[Slice] = []
    prompts: list[Slice] = []
    selection: Selection | None = None
    repeated_rows: int = 0
    score_shift: float | None = None  # of the raw scores' distribution, from 0 to 1


class Decile(Struct, kw_only=True):
    decile: int
    n: int = 0
    predicted: float | None = None
    observed: float | None = None
    calibrated: float | None = None  # the mean served probability
    z: float | None = None
    z_simple: float | None = None


class Incident(Struct, kw_only=True):
    number: int  # from 1, within its stream
    paged_at: datetime
    onset: datetime
    cleared_at: datetime | None = None
    ended_by: Ending | None = None
    paged: bool = True  # False where a backfill found it already over
    kind: Kind
    size_points: float  # root mean square shift of the observed rate, in points of probability
    cause: Cause = "unexplained"
    advice: str = ""
    changes: list[Change] = []  # those near the onset


class Promotion(Struct, kw_only=True):
    """One entry of a pool's audit log, without its table."""

    version: int
    at: datetime
    action: str = "fit"  # fit, import, promote, rollback, pin or unpin
    method: str
    by: str = ""  # who wrote the entry: an operator, or "gate"
    promoted_by: str | None = None  # None: a candidate that has not been served
    data_start: datetime | None = None
    data_end: datetime | None = None
    held_out_pairs: int = 0
    held_out_brier: float | None = None
    held_out_raw_brier: float | None = None
    held_out_replaced_brier: float | None = None
    flips: dict[str, int] = {}  # held-out decisions that change, by threshold
    served_raw: list[str] = []  # streams of the pool that this table would make worse


class CalibratorReport(Struct, kw_only=True):
    pool: str
    version: int = 0
    method: str = "none"
    pinned: bool = False
    status: str = ""  # what the gate is waiting for, or why it refuses
    compensating: bool = False  # served probabilities remove most of the window's miscalibration
    raw: list[float] = []  # points of the served curve
    calibrated: list[float] = []
    history: list[Promotion] = []  # the newest, oldest first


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
