"""What format 2 writes, where it differs from format 1. A test holds the live classes to these shapes.

A subclass adds its new fields at the end, and gives a field that it names again another type in the same place.
"""

from typing import Literal

from msgspec import Struct
from numpy import ndarray

from monitor.storage import format1
from monitor.storage.format1 import Activity, Block, Classic, Curve, Label, Published

# What the arrays hold. Format 1 called `updated_s` `touched`, and lacked the last field of `steps`.
_ROW = [
    *[("key", "<u8"), ("key_low", "<u8"), ("updated_s", "<u4"), ("level", "<u2")],
    *[("state", "|u1"), ("execution", "|u1"), ("stated", "|b1")],
]
FORECAST_ROW = [
    *_ROW,
    *[("ident", "<u8"), ("time", "<i8"), ("p", "<f8"), ("served", "<f4"), ("label", "<u4"), ("entity", "<u4")],
]
OUTCOME_ROW = [*_ROW, ("time", "<i8"), ("y", "|u1")]
SUMS = {
    "cells": ("n", "positives", "p", "logit", "calibrated"),
    "steps": (
        *("n", "positives", "pairs", "squared_weight", "brier", "calibrated_brier", "log_loss"),
        *("emitted", "waiting", "waiting_p", "unobserved"),
    ),
    "slices": ("n", "positives", "p", "logit", "emitted", "emitted_logit"),
    "delays": ("n", "positives"),
    "slots": ("n", "positives", "p", "emitted"),
}
BINS, DELAY_BUCKETS = 192, 46


# The control and positions topics


Places = dict[tuple[str, int], tuple[str, int, str, int, int]]  # by partition: topic id, offset, note, commits, unread


class Positions(Struct, array_like=True):
    places: Places


class Start(Struct):
    generation: int
    epoch: int
    step_ms: int
    shards: int
    predictions: str
    outcomes: str
    topic_ids: dict[str, str]
    origins: dict[str, Places]
    live_from: list[int]
    promised_from: dict[str, list[int]]
    relies_on_groups: bool
    agreed: dict[str, str]
    rollout: str
    learned_with: dict[str, str]
    unfinished: Literal["rebuild", "restore"] | None
    trims: list[tuple[str, int, int]]


# The rows and sums topics, and the join's changelog


class Order(Struct):
    action: Literal["accept", "delete", "deleted", "rename", "republish"]
    stream: str
    new_name: str
    number: int


class Deletion(Struct):
    number: int
    pattern: str
    exceptions: set[int]
    shards: set[int]


class Watermark(Struct, array_like=True):
    source: str
    partition: int
    partitions: int
    time_ms: int
    caught_up: bool


class RowBatch(Struct):
    forecasts: ndarray
    outcomes: ndarray
    labels: list[Label]
    counts: dict[str, int]
    watermarks: list[Watermark]
    sources: int
    outcomes_lost_until_ms: int
    deletion: Deletion | None


class ShardChanges(format1.ShardChanges):
    outcomes_lost_until_ms: int


class SumBatch(Struct):
    shard: int
    activities: list[Activity]
    blocks: list[Block]
    counts: dict[str, int]
    sample: float
    behind: bool
    order: Order | None
    roll_ups: dict[str, tuple[int, int]]


# The judge's changelog


class Incident(format1.Incident):
    ended_by: Literal["recovery", "accept", "rebuild", "delete", "rename"] | None  # type: ignore[assignment]


class Excursion(format1.Excursion):
    incident: Incident | None


class TrackerState(Struct):
    excursions: list[Excursion]
    judged_until: int | None
    changed_from: int | None


class Adaptive(Struct, tag="adaptive", array_like=True):
    starts: list[int]
    information: ndarray
    scores: ndarray
    log_odds: ndarray
    steps: list[int]
    terms: ndarray
    recent: ndarray
    shocks: ndarray
    allowed_for: ndarray
    doubt: float
    logits: ndarray
    candidate: Curve | None
    fitted_on: tuple[int, int]


class Refit(format1.Refit):
    learner: Adaptive | Classic  # type: ignore[assignment]
    is_refused: bool


class TrainerState(format1.TrainerState):
    refit: Refit


class Learned(Struct, array_like=True, tag=4):
    pool: str
    trainer: TrainerState


class Entered(Struct, array_like=True, tag=1):
    sum_batch: SumBatch
    now_ms: int


class Tracked(Struct, array_like=True, tag=2):
    stream: str
    tracker: TrackerState
    pool: str
    changed_from: int | None


class Forgotten(Struct, array_like=True, tag=5):
    stream: str


class StreamNames(Struct, array_like=True, tag=6):
    aliases: dict[str, str]
    deletions: dict[int, Deletion]


class Journal(Struct, array_like=True):
    entries: list[Entered | Tracked | Published | Learned | Forgotten | StreamNames]


# The history topic


class StepSums(Struct, array_like=True):
    steps: ndarray
    totals: ndarray
    bin_counts: ndarray
    bins: ndarray
    cells: ndarray
    rolled_up: tuple[int, int]


# Backup files


class Copy(Struct, array_like=True):
    offset: int
    key: bytes | None
    value: bytes | None


class Manifest(Struct):
    at_ms: int
    name: str
    step_ms: int
    shards: int
    learned_with: dict[str, str]
    inputs: Places
    unread_from_ms: dict[str, int]
    join_notes: list[str]
    judge_note: str


SHAPES = format1.SHAPES | {
    "Start": Start,
    "Positions": Positions,
    "RowBatch": RowBatch,
    "ShardChanges": ShardChanges,
    "SumBatch": SumBatch,
    "Journal": Journal,
    "StepSums": StepSums,
    "Copy": Copy,
    "Manifest": Manifest,
}
