"""The three stages wired together in memory, one batch at a time, as a worker runs them."""

from monitor.calibration.registry import Registry
from monitor.calibration.serving import Calibrate
from monitor.join.batches import RowBatch, Watermark
from monitor.join.shard import Shard
from monitor.judge.judge import Judge
from monitor.replay.audit import whole_report


class Pipeline:
    """Give it rows, then call `advance`. What is served changes only there."""

    def __init__(self, settings):
        self.registry = Registry()
        self.calibrate = Calibrate(self.registry)
        self.shard = Shard(settings)
        self.judge = Judge(settings, self.registry, journal=False)
        self._row_batches = []

    def forecasts(self, batch, arrived_ms):
        """The calibrated probabilities and versions that are served."""
        served = self.calibrate.serve(batch)
        self._row_batches += self.calibrate.row_batches(batch, "predictions", arrived_ms)
        return served

    def outcomes(self, batch, arrived_ms):
        self._row_batches += self.calibrate.row_batches(batch, "outcomes", arrived_ms)

    def advance(self, now_ms, expire=False, everything=False):
        """Join and judge what was given. With `expire`, the join's clock moves to `now_ms` too."""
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

    def report(self, now_ms):
        self.advance(now_ms, everything=True)
        return whole_report(self.judge, now_ms, {})

    def histories(self, streams):
        return [self.history(stream) for stream in streams]

    def history(self, stream):
        return self.judge.streams[stream].history
