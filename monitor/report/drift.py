"""What moved."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from monitor.report.cause import Cause, Change

State = Literal["warming_up", "ok", "drifting", "stale"]
Kind = Literal["overconfident", "underconfident", "too_high", "too_low", "reshaped", "resolution_lost"]
Ending = Literal["recovery", "accept", "rebuild", "delete", "rename"]
Direction = Literal["overconfident", "underconfident", "too_high", "too_low"]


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
