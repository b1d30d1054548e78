"""What each pool would have served at each time of a log."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monitor.arrays import Array, Floats, Ints
from monitor.calibration.registry import Event, Record, Registry, pool_of
from monitor.sums.arrivals import Arrivals
from monitor.sums.bins import bin_of
from monitor.sums.series import Series


class _Turn(NamedTuple):
    version: int
    event: Event


class Served:
    """A registry, and the time from which it served each version."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._from_ms: dict[str, list[int]] = defaultdict(list)
        self._turns: dict[str, list[_Turn]] = defaultdict(list)

    def publish(self, record: Record) -> None:
        """A pool's records must come in order of time."""
        self._registry.apply(*record)
        pool = pool_of(record[0])
        log = self._registry.log(pool)
        if log.version == log.newest:
            self._from_ms[pool].append(log.serving.at_ms)
            self._turns[pool].append(_Turn(log.version, log.serving))

    def serve(self, pool: str, stream: str, times_ms: Ints, p: Floats) -> tuple[Floats, Ints]:
        """The probabilities and versions that these forecasts would have been served."""
        served, versions = p.copy(), np.zeros(len(p), np.int64)
        if pool in self._turns:
            for turns, rows in groups(np.searchsorted(self._from_ms[pool], times_ms, "right")):
                version, event = self._turns[pool][turns - 1]
                if turns and stream not in event.exempt:
                    served[rows] = event.curve.table().apply(p[rows])
                    versions[rows] = version
        return served, versions


def add_served(series: Series, pairs: Arrivals, served: Floats) -> None:
    """Mend the sums of pairs that were added to a series as if they had been served raw."""
    if np.array_equal(served, pairs.p):
        return
    series.cells.add_to("calibrated", pairs.step, bin_of(pairs.p), pairs.weight * (served - pairs.p))
    change = (served - pairs.outcome) ** 2 - (pairs.p - pairs.outcome) ** 2
    series.steps.add_to("calibrated_brier", pairs.step, 0, pairs.weight * change)


def groups(codes: Array) -> Iterator[tuple[int, Array | slice]]:
    """Each distinct code, and the rows that have it."""
    if not len(codes):
        return
    if codes.min() == codes.max():
        yield int(codes[0]), slice(None)
        return
    order = codes.argsort(kind="stable")
    ordered = codes[order]
    firsts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    yield from zip(ordered[np.append(0, firsts)].tolist(), np.split(order, firsts), strict=True)
