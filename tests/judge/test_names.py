"""Deleting and renaming streams, in memory."""

import pytest

from monitor.calibration.registry import Registry
from monitor.join.batches import Order, RowBatch
from monitor.join.shard import Shard
from monitor.judge.judge import Judge
from tests.driver import NOW_MS, Driver, decode
from tests.records.examples import outcome, prediction


class Stages:
    """Two shards whose sums can be held back, and a judge that is restored from its changelog after every change."""

    def __init__(self, restore_from, **settings):
        self.driver = Driver(**settings)
        self.shards = [Shard(self.driver.settings, number) for number in range(2)]
        self.judge, self._log, self._restore_from = Judge(self.driver.settings, Registry()), [], restore_from

    def join(self, shard, predictions=(), outcomes=()):
        stage, sides = self.driver.pipeline.calibrate, {"predictions": predictions, "outcomes": outcomes}
        row_batches = [stage.row_batches(decode(rs, side)[0], side, NOW_MS)[0] for side, rs in sides.items() if rs]
        return self.shards[shard].process(row_batches, NOW_MS)

    def absorb(self, sum_batch):
        self.judge.absorb(sum_batch, NOW_MS)
        self._restore()

    def obey(self, order, shard=-1):
        decisions = self.judge.obey(order, shard, len(self.shards), NOW_MS)
        self._restore()
        return decisions.deletion

    def pass_on(self, deletion, *shards):
        for shard in shards:
            self.absorb(self.shards[shard].process([RowBatch(deletion=deletion)], NOW_MS))
            self.obey(Order("deleted", number=deletion.number), shard)

    def let_streams_in(self):
        decisions = self.judge.let_streams_in(len(self.shards), NOW_MS)
        self._restore()
        return decisions.deletion

    def totals(self, field):
        return {name: stream.history.by_step()[1][field].sum() for name, stream in self.judge.streams.items()}

    def _restore(self):
        self._log = (
            list(self.judge.snapshot()) if self._restore_from == "snapshot" else [*self._log, self.judge.changes()]
        )
        self.judge = Judge(self.driver.settings, Registry())
        for record in filter(None, self._log):
            self.judge.load(record)
        self.judge.loaded()


@pytest.fixture(params=["changes", "snapshot"])
def stages(request):
    return Stages(request.param)


def test_sums_that_were_on_their_way_do_not_bring_a_deleted_stream_back(stages):
    stages.absorb(stages.join(0, [prediction(1, stream="junk"), prediction(2, stream="kept")]))
    on_its_way = stages.join(1, [prediction(3, stream="junk"), prediction(4, stream="kept")])

    order = stages.obey(Order("delete", "j*"))
    stages.pass_on(order, 0)
    stages.absorb(stages.join(0, [prediction(5, stream="just begun")]))
    stages.absorb(on_its_way)
    stages.pass_on(order, 1)
    stages.absorb(stages.join(1, [prediction(6, stream="just begun")], [outcome(3), outcome(4)]))

    assert stages.totals("waiting") == {"kept": 1, "just begun": 2} and stages.totals("n")["kept"] == 1
    counts = stages.judge.ledger.counts
    assert [counts[name] for name in ("pending", "expired", "joined", "orphans")] == [3, 2, 1, 1]


def test_a_rename_merges_both_histories_and_the_old_name_goes_on_counting(stages):
    old = [prediction(i, stream="old", model_version=f"v{i % 2}") for i in range(6)]
    stages.absorb(stages.join(0, old, list(map(outcome, range(4)))))
    stages.absorb(stages.join(1, [prediction(6, stream="new", model_version="v2")], [outcome(6)]))

    stages.obey(Order("rename", "old", "new"))
    order = stages.obey(Order("delete", "o*"))  # it matches no stream now, only that old name
    stages.absorb(stages.join(0, [prediction(7, stream="old", model_version="v0")], [outcome(4)]))
    stages.pass_on(order, 0)
    stages.pass_on(order, 1)
    stages.absorb(stages.join(0, outcomes=[outcome(5), outcome(7)]))

    assert stages.totals("n") == {"new": 8} and stages.totals("waiting") == {"new": 0}
    history = stages.judge.streams["new"].history
    by_variant = history.slices.total(90)[0].reshape(3, -1).sum(axis=1)
    assert dict(zip((variant.model for variant in history.variants), by_variant, strict=True)) == {
        "v0": 4,
        "v1": 3,
        "v2": 1,
    }

    stages.obey(Order("rename", "new", "old"))
    stages.absorb(stages.join(1, [prediction(8, stream="old"), prediction(9, stream="new")]))
    assert stages.totals("emitted") == {"old": 10}


def test_deleting_a_renamed_stream_drops_the_forecasts_under_its_old_name(stages):
    stages.absorb(stages.join(0, [prediction(1, stream="old"), prediction(2, stream="kept")]))
    stages.obey(Order("rename", "old", "new"))
    on_its_way = stages.join(1, [prediction(3, stream="old")])

    deletion = stages.obey(Order("delete", "new"))
    stages.absorb(on_its_way)
    stages.pass_on(deletion, 0, 1)
    stages.absorb(stages.join(0, [prediction(4, stream="old")], [outcome(1)]))

    assert stages.totals("waiting") == {"kept": 1, "old": 1} and stages.totals("n") == {"kept": 0, "old": 0}
    assert stages.judge.ledger.counts["pending"] == 2


@pytest.mark.parametrize("restore_from", ["changes", "snapshot"])
@pytest.mark.parametrize("order", [Order("delete", "junk"), Order("rename", "junk", "refused")])
def test_a_refused_stream_that_gets_in_pairs_only_the_forecasts_that_were_counted(restore_from, order):
    stages = Stages(restore_from, limits__streams=2)
    stages.absorb(stages.join(0, [prediction(1, stream="kept"), prediction(2, stream="junk")]))
    stages.absorb(stages.join(0, [prediction(i, stream="refused") for i in (3, 4)]))
    assert stages.let_streams_in() is None

    for deletion in filter(None, (stages.obey(order), stages.let_streams_in())):
        stages.pass_on(deletion, 0, 1)
    stages.absorb(stages.join(0, [prediction(5, stream="refused")], list(map(outcome, range(1, 6)))))

    pairs = {"kept": 1, "refused": 1 + (order.action == "rename")}
    assert stages.totals("n") == stages.totals("emitted") == pairs and not any(stages.totals("waiting").values())
