"""A calibrator is a monotone table from raw to calibrated probability, and this is its stored form and its file."""

from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import overload

import msgspec
import numpy as np

from monitor.arrays import Array, Floats
from monitor.errors import UsageError
from monitor.sums.bins import LOGIT_LIMIT, logit, sigmoid

FILE_FORMAT = 1
MAX_POINTS = 10_000  # 160 kB, well inside a Kafka record
MAX_FILE_BYTES = 2_000_000
MARGIN = 1e-9  # how near to 0 or 1 an output may come: a Kelly sizer reads exactly 1 as "bet everything"

LEAST_SLOPE = 0.01  # of a fitted table in logits, so that it keeps the order of forecasts

# Fitted tables are stored as their logits at these raw logits. Changing them changes the stored format.
_HALF = np.array([0.5, 1, 1.5, 2, 2.75, 3.5, 4.5, 6, 8, LOGIT_LIMIT])
KNOTS: Floats = np.r_[-_HALF[::-1], 0, _HALF]
# They are served from points so close that a line in p is within 0.0002 of the line in logit.
_FINE_LOGITS = np.r_[np.arange(-16, -8, 0.5), np.arange(-8, 8, 0.125), np.arange(8, 16.5, 0.5)]
_FINE_RAW = np.r_[0.0, sigmoid(_FINE_LOGITS), 1.0]


class Table:
    """Linear in p between its points, and level beyond them.

    >>> Table([0, 1], [0.25, 0.75])([0, 0.5]).tolist()
    [0.25, 0.5]
    """

    __slots__ = ("calibrated", "raw")

    def __init__(self, raw: Sequence[float] | Floats, calibrated: Sequence[float] | Floats) -> None:
        self.raw: Floats = np.asarray(raw, np.float64)
        self.calibrated: Floats = np.asarray(calibrated, np.float64)

    @overload
    def __call__(self, p: float) -> float: ...
    @overload
    def __call__(self, p: Sequence[float] | Array) -> Floats: ...
    def __call__(self, p: float | Sequence[float] | Array) -> float | Floats:
        """NaN stays NaN. A number outside 0 to 1 is refused."""
        values = np.asarray(p, np.float64)
        if ((values < 0) | (values > 1)).any():
            raise UsageError("a calibrator takes probabilities from 0 to 1")
        return self.apply(values) if values.ndim else float(self.apply(values))

    def apply(self, p: Floats) -> Floats:
        """For probabilities that have been checked already."""
        return np.interp(p, self.raw, self.calibrated)


IDENTITY = Table([0, 1], [0, 1])


class Curve(msgspec.Struct, frozen=True, array_like=True):
    """A table as it is stored: either its logits at KNOTS, or its points. With neither it is the identity."""

    knot_logits: bytes = b""  # float32
    points: bytes = b""  # float64: the raw values, then the calibrated ones

    def __post_init__(self) -> None:
        if len(self.knot_logits) not in (0, 4 * len(KNOTS)) or len(self.points) % 16:
            raise ValueError("a calibrator's table is cut short")

    @classmethod
    def of_logits(cls, logits: Floats) -> "Curve":
        return cls(knot_logits=logits.astype("<f4").tobytes())

    @classmethod
    def of_points(cls, raw: Floats, calibrated: Floats) -> "Curve":
        return cls(points=np.r_[raw, calibrated].astype("<f8").tobytes())

    @lru_cache(maxsize=8)  # noqa: B019 (a pool's served table is asked for at every step)
    def table(self) -> Table:
        if self.points:
            raw, calibrated = np.frombuffer(self.points, "<f8").reshape(2, -1)
            return Table(raw, calibrated.clip(MARGIN, 1 - MARGIN))
        if not self.knot_logits:
            return IDENTITY
        logits = np.interp(_FINE_LOGITS, KNOTS, np.frombuffer(self.knot_logits, "<f4"))
        # Squeezed rather than clipped, and carried on to 0 and 1, so that the far tails keep their order.
        logits = np.concatenate(([logits[0] - 1e-3], logits, [logits[-1] + 1e-3]))
        return Table(_FINE_RAW, np.maximum.accumulate(MARGIN + (1 - 2 * MARGIN) * sigmoid(logits)))


def blend(old: Table, new: Curve, share: float) -> Curve:
    """`share` of the new table's probability, and the rest of the old one's."""
    if share >= 1:
        return new
    table = new.table()
    raw = np.union1d(old.raw, table.raw) if new.points else sigmoid(KNOTS)
    mixed = share * table.apply(raw) + (1 - share) * old.apply(raw)
    return Curve.of_points(raw, mixed) if new.points else Curve.of_logits(logit(mixed))


class _File(msgspec.Struct, kw_only=True):
    format: int = FILE_FORMAT
    raw: list[float]
    calibrated: list[float]


def load_calibrator(path: str | PathLike[str]) -> Table:
    """Read `{"raw": [...], "calibrated": [...]}`, as `save_calibrator` writes it. No output is exactly 0 or 1."""
    try:
        with open(path, "rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        return _checked(msgspec.json.decode(text.decode("utf-8-sig"), type=_File))
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"cannot read a calibrator from {path}: {error}") from None


def _checked(file: _File) -> Table:
    raw, calibrated = np.array(file.raw), np.array(file.calibrated)
    if file.format > FILE_FORMAT:
        raise ValueError(f"it has format {file.format} and this release reads up to {FILE_FORMAT}: upgrade calmon")
    if len(raw) != len(calibrated):
        raise ValueError(f"raw has {len(raw)} values and calibrated has {len(calibrated)}")
    if not 2 <= len(raw) <= MAX_POINTS:
        raise ValueError(f"it has {len(raw)} points, and needs 2 to {MAX_POINTS:,}")
    if min(raw.min(), calibrated.min()) < 0 or max(raw.max(), calibrated.max()) > 1:
        raise ValueError("every value must be a probability from 0 to 1")
    if (np.diff(raw) < np.finfo(float).tiny).any():
        raise ValueError("raw must rise from each point to the next")
    if (np.diff(calibrated) < 0).any():
        raise ValueError("calibrated must never fall: a calibrator keeps the order of forecasts")
    return Curve.of_points(raw, calibrated).table()


def save_calibrator(table: Table, path: str | PathLike[str]) -> None:
    text = msgspec.json.encode(_File(raw=table.raw.tolist(), calibrated=table.calibrated.tolist()))
    try:
        Path(path).write_bytes(text + b"\n")
    except OSError as error:
        raise UsageError(f"cannot write a calibrator to {path}: {error.strerror}") from None
