"""What format 1 wrote. It has been released, so nothing here may change.

A struct with `array_like=True` is stored by position, and any other by name.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from numpy import ndarray

Label = tuple[str, str, str, str, str]  # stream, pool, model, prompt, segment


# The control topic


class Start(Struct):
    generation: int
    at_ms: int
    step_ms: int
    shards: int
    predictions: str
    outcomes: str
    live_from: list[int]
    outcomes_then: list[int]
    earliest: dict[str, list[int]]


# The calibrators topic


class Curve(Struct, array_like=True):
    knot_logits: bytes
    points: bytes


class Evidence(Struct, array_like=True):
    data_start_ms: int
    data_end_ms: int
    pairs: int
    brier: float
    raw_brier: float
    replaced_brier: float
    flips: dict[str, int]


class Event(Struct, array_like=True):
    action: Literal["fit", "import", "promote", "rollback", "pin", "unpin"]
    at_ms: int
    by: str
    serve: bool
    version: int
    method: str
    curve: Curve
    exempt: tuple[str, ...]
    evidence: Evidence | None


# The rows topic and the join's changelog


class Watermark(Struct, array_like=True):
    source: str
    time_ms: int
    caught_up: bool


class RowBatch(Struct):
    forecasts: ndarray
    outcomes: ndarray
    labels: list[Label]
    counts: dict[str, int]
    marks: list[Watermark]
    sources: int


class RowChanges(Struct, array_like=True):
    added: ndarray
    slots: ndarray
    states: ndarray
    touched: ndarray


class ShardChanges(Struct, array_like=True):
    labels: list[Label]
    forecasts: RowChanges
    outcomes: RowChanges
    level: int


# The sums topic


class Block(Struct, array_like=True):
    table: str
    first_field: int
    labels: ndarray
    periods: ndarray
    cells: ndarray
    values: ndarray


class Activity(Struct, array_like=True):
    label: Label
    first_forecast_ms: int | None
    newest_forecast_ms: int | None
    newest_outcome_ms: int | None
    reused_ids: int


class SumBatch(Struct):
    shard: int
    sightings: list[Activity]
    blocks: list[Block]
    counts: dict[str, int]
    sample: float
    behind: bool
    accept: str | None


# The judge's changelog: incidents


class Change(Struct):
    at: datetime
    what: Literal["model", "prompt"]
    before: str
    after: str
    shift_points: float | None
    z: float | None


class Incident(Struct):
    number: int
    paged_at: datetime
    onset: datetime
    cleared_at: datetime | None
    ended_by: Literal["recovery", "accept"] | None
    paged: bool
    kind: Literal["overconfident", "underconfident", "too_high", "too_low", "reshaped", "resolution_lost"]
    size_points: float
    cause: Literal["prompt_edit", "model_change", "selection", "unexplained"]
    advice: str
    changes: list[Change]


class Excursion(Struct):
    onset: int
    paged: int
    incident: Incident | None
    resumed: int | None
    ended: int | None
    is_fresh_start: bool


class TrackerState(Struct):
    spells: list[Excursion]
    judged_until: int | None
    changed_from: int | None


# The judge's changelog: calibrators' learners


class Shocks(Struct, array_like=True):
    recent: ndarray
    log_likelihood: ndarray


class Adaptive(Struct, tag="adaptive", array_like=True):
    starts: list[int]
    information: ndarray
    scores: ndarray
    log_odds: ndarray
    traffic: ndarray
    logits: ndarray
    shocks: Shocks
    steps: int
    allowed_for: ndarray
    shock_variance: float
    candidate: Curve | None
    fitted_on: tuple[int, int]


class Classic(Struct, tag="classic", array_like=True):
    isotonic: bool
    cells: ndarray
    shock_variance: float
    candidate: Curve | None
    fitted_on: tuple[int, int]


class Gate(Struct, array_like=True):
    lead: float
    briers: ndarray
    trial: ndarray
    traffic: ndarray


class Choice(Struct, array_like=True):
    curve: Curve
    fitted_on: tuple[int, int]
    briers: ndarray
    trial: ndarray


class Refit(Struct, array_like=True):
    learner: Adaptive | Classic
    gate: Gate
    incumbent: Curve
    choice: Choice | None
    unblended: Choice | None
    unblended_at: int


class Member(Struct, array_like=True):
    learned: int | None
    pairs: float
    resolved: float
    emitted: float
    p: float
    squared_p: float
    surplus: float
    missing_positives: float
    positives: float
    negatives: float
    run: float
    gain: float
    harm: float
    exempt: bool


class Creep(Struct, array_like=True):
    due: int
    curves: list[Curve]


class TrainerState(Struct):
    method: str
    refit: Refit
    members: dict[str, Member]
    learned: int | None
    orders: int | None
    published: Curve
    published_step: int | None
    exempt: tuple[str, ...]
    creep: Creep | None


# The judge's changelog: its entries


class Entered(Struct, array_like=True, tag=1):
    tally: SumBatch
    now_ms: int


class Tracked(Struct, array_like=True, tag=2):
    stream: str
    watch: TrackerState
    pool: str
    changed_from: int | None


class Published(Struct, array_like=True, tag=3):
    stream: str
    unpublished_steps: set[int]


class Learned(Struct, array_like=True, tag=4):
    pool: str
    steward: TrainerState


Journal = list[Entered | Tracked | Published | Learned]


# The history topic


class StepSums(Struct, array_like=True):
    bins: ndarray
    cells: ndarray
    totals: ndarray


SHAPES = {
    "Start": Start,
    "Event": Event,
    "RowBatch": RowBatch,
    "ShardChanges": ShardChanges,
    "SumBatch": SumBatch,
    "Journal": Journal,
    "StepSums": StepSums,
}
