"""What the judge writes to its changelog. Loading the entries in order gives its state back."""

from typing import ClassVar

from msgspec import Struct

from monitor.calibration.trainer import TrainerState
from monitor.drift.incidents import TrackerState
from monitor.join.batches import SumBatch
from monitor.join.names import StreamNames


class Entered(Struct, array_like=True, tag=1):
    sum_batch: SumBatch
    now_ms: int


class Tracked(Struct, array_like=True, tag=2):
    stream: str
    tracker: TrackerState
    pool: str  # the one it was last judged in
    changed_from: int | None = None


class Published(Struct, array_like=True, tag=3):
    stream: str
    unpublished_steps: set[int] = set()  # with those of its patch, so a restored judge writes that again


class Learned(Struct, array_like=True, tag=4):
    pool: str
    trainer: TrainerState


class Forgotten(Struct, array_like=True, tag=5):
    stream: str


Entry = Entered | Tracked | Published | Learned | Forgotten | StreamNames


class Journal(Struct, array_like=True):
    stored_as: ClassVar = "Journal"
    entries: list[Entry]
