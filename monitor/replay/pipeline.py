"""The three stages wired together in memory, as an audit runs them."""

from collections.abc import Iterable, Mapping

from monitor.arrays import Floats, Ints
from monitor.calibration.registry import Registry
from monitor.calibration.serving import Calibrate
from monitor.join.batches import RowBatch, Watermark
from monitor.join.shard import Shard
from monitor.judge.judge import Judge
from monitor.judge.report import report_without_streams, stream_reports
from monitor.records.rows import Rows
from monitor.report.document import Report
from monitor.settings import Settings
from monitor.sums.history import History


class Pipeline:
    """Give it rows, then call `advance`. What is served changes only there."""

    def __init__(self, settings: Settings) -> None:
        self.registry = Registry()
        self.calibrate = Calibrate(self.registry)
        self.shard = Shard(settings)
        self.judge = Judge(settings, self.registry, journal=False)
        self._row_batches: list[RowBatch] = []

    def forecasts(self, batch: Rows, arrived_ms: int = 0) -> tuple[Floats, Ints]:
        """The calibrated probabilities and versions that are served."""
        served = self.calibrate.serve(batch)
        self._row_batches += self.calibrate.row_batches(batch, "predictions", arrived_ms)
        return served

    def outcomes(self, batch: Rows, arrived_ms: int = 0) -> None:
        self._row_batches += self.calibrate.row_batches(batch, "outcomes", arrived_ms)

    def advance(self, now_ms: int, expire: bool = False, everything: bool = False) -> None:
        """Join and judge what was given. With `expire`, the join's clock moves to `now_ms` too.

        Only pools whose sums changed are judged, unless `everything` is set.
        """
        row_batches, self._row_batches = self._row_batches, []
        if expire:
            row_batches.append(RowBatch(watermarks=[Watermark("clock", 0, 1, now_ms, caught_up=True)], sources=1))
        self.judge.absorb(self.shard.process(row_batches, now_ms), now_ms)
        for stage in (self.shard, self.judge):
            if stage.needs_compaction:
                stage.compact()
        for pool in self.judge.pools_due(everything):
            for key, value in self.judge.decide(pool, now_ms).calibrators:
                self.registry.apply(key, value)

    def report(self, now_ms: int, exact: Mapping[str, Floats] | None = None) -> Report:
        self.advance(now_ms, everything=True)
        report = report_without_streams(self.judge, now_ms)
        streams = [stream for _, stream in sorted(self.judge.streams.items())]
        report.streams = stream_reports(self.judge, streams, now_ms, exact)
        return report

    def histories(self, streams: Iterable[str]) -> list[History]:
        return [self.judge.streams[stream].history for stream in streams]

    def history(self, stream: str) -> History | None:
        return self.judge.streams[stream].history if stream in self.judge.streams else None
