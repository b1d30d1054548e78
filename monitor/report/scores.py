"""Scores of a set of pairs."""

from datetime import datetime

from msgspec import Struct


class Summary(Struct, kw_only=True):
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
