"""What is being done about it."""

from datetime import datetime

from msgspec import Struct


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
