"""Why it moved."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

Cause = Literal["prompt_edit", "model_change", "selection", "unexplained"]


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
    changes: list[Change] = []
    segments: list[Slice] = []
    models: list[Slice] = []
    prompts: list[Slice] = []
    selection: Selection | None = None
    repeated_rows: int = 0
    score_shift: float | None = None  # of the raw scores' distribution, from 0 to 1
