"""Making the judge's sums whole again after damage, and weighing them against what the inputs can give back."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from monitor.arrays import Floats
from monitor.instants import to_epoch_ms
from monitor.join.batches import Activity, Block, SumBatch
from monitor.join.labels import OTHER
from monitor.judge.ledger import Ledger
from monitor.judge.stream import Stream
from monitor.records.rows import Label
from monitor.report.document import Report
from monitor.settings import DAY_MS, Settings
from monitor.sums.history import FIELDS
from monitor.sums.series import HistoriesOf

_STEPS = FIELDS["steps"]
_WAITING, _WAITING_P, _UNOBSERVED = map(_STEPS.index, ("waiting", "waiting_p", "unobserved"))
_Period = tuple[str, range]  # a stream, and the numbers of some days


class StepTotals:
    """The `steps` sums of many streams, by stream and step."""

    def __init__(self, step_ms: int) -> None:
        self.step_ms = step_ms
        self.sums: dict[tuple[str, int], Floats] = defaultdict(lambda: np.zeros(len(_STEPS)))
        self.rolled_ms: dict[str, range] = {}  # by stream: the time that is no longer known step by step

    @classmethod
    def of(cls, ledger: Ledger, step_ms: int) -> "StepTotals":
        ledger.post()
        totals = cls(step_ms)
        for name, stream in ledger.streams.items():
            steps, values = stream.history.steps.periods()
            totals.sums.update(((name, step), sums) for step, sums in zip(steps.tolist(), values.T, strict=True))
            if rolled_ms := range(min(stream.history.first_seen_ms), stream.history.rolled_up.until * step_ms):
                totals.rolled_ms[name] = rolled_ms
        return totals

    def add(self, sum_batch: SumBatch) -> None:
        for block in (block for block in sum_batch.blocks if block.table == "steps"):
            fields = slice(block.first_field, block.first_field + len(block.values))
            for label, step, sums in zip(block.labels.tolist(), block.periods.tolist(), block.values.T, strict=True):
                self.sums[sum_batch.activities[label].label.stream, step][fields] += sums

    def by_period(self, field: str, period_of: Callable[[str, int], _Period]) -> Counter[_Period]:
        """`period_of` takes a stream and a time."""
        found: Counter[_Period] = Counter()
        for (stream, step), sums in self.sums.items():
            found[period_of(stream, step * self.step_ms)] += sums[_STEPS.index(field)]
        return found


def shortfall(had: StepTotals, relearned: StepTotals, name_of: Callable[[str], str]) -> tuple[int, int, int]:
    """How many pairs, of how many days, and how many waiting forecasts `relearned` lacks.

    They are compared day by day under `name_of` each stream, but all that `had` has rolled up is one period.
    """
    period_ms = max(DAY_MS, had.step_ms, relearned.step_ms)
    rolled: dict[str, range] = {}
    for stream, span in had.rolled_ms.items():
        other = rolled.get(name_of(stream), range(span.start // period_ms, 0))
        stop = -(-span.stop // period_ms)
        rolled[name_of(stream)] = range(min(other.start, span.start // period_ms), max(other.stop, stop))

    def period_of(stream: str, time_ms: int) -> _Period:
        name, number = name_of(stream), time_ms // period_ms
        return name, rolled[name] if name in rolled and number < rolled[name].stop else range(number, number + 1)

    pairs, waiting = (had.by_period(field, period_of) for field in ("n", "waiting"))
    new_pairs, new_forecasts = (relearned.by_period(field, period_of) for field in ("n", "emitted"))
    lost = {period: count for period, count in (pairs - new_pairs).items() if count >= 0.5}
    days = len(set().union(*{numbers for _, numbers in lost})) * period_ms // DAY_MS
    return round(sum(lost.values())), days, round((waiting - (new_forecasts - pairs)).total())


def from_published(settings: Settings, report: Report, histories_of: HistoriesOf) -> Iterator[SumBatch]:
    """Sum batches that bring back the counts, and each stream's sums by step and bin, from what the judge published."""
    counts = {name: n for name in report.counts.__struct_fields__ if isinstance(n := getattr(report.counts, name), int)}
    counts |= {f"predictions:{reason}": n for reason, n in report.counts.rejected_predictions.items()}
    counts |= {f"outcomes:{reason}": n for reason, n in report.counts.rejected_outcomes.items()}
    yield SumBatch(counts=counts)
    for (name, published), history in zip(report.streams.items(), histories_of(list(report.streams)), strict=True):
        if len(history.steps) and published.join.newest_forecast:
            stream = Stream(name, settings)
            first_ms = int(history.by_step()[0][0]) * history.step_ms
            times = published.join.newest_forecast, published.join.newest_outcome
            forecast_ms, outcome_ms = (None if at is None else to_epoch_ms(at) for at in times)
            stream.note(
                Activity(Label(name, published.calibrator.pool, "", "", ""), first_ms, forecast_ms, outcome_ms), 0
            )
            stream.history.cells = history.cells
            stream.history.steps = history.steps
            stream.history.rolled_up = history.rolled_up
            yield stream.as_sum_batch()


def settle_waiting(settings: Settings, ledger: Ledger, shards: Iterable[SumBatch]) -> Iterator[SumBatch]:
    """Sum batches that make the judge wait for just the forecasts that the shards hold, given as `Shard.waiting`."""
    held, pending = StepTotals(settings.time.step), 0
    for sum_batch in shards:
        held.add(sum_batch)
        pending += sum_batch.counts.get("pending", 0)
    surplus: dict[str, dict[int, Floats]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
    had = StepTotals.of(ledger, settings.time.step)
    for sign, totals in ((1, had), (-1, held)):
        for (name, step), sums in totals.sums.items():
            name = ledger.names.aliases.get(name, name)
            if name in had.rolled_ms:  # the judge no longer knows in which of those steps a forecast waits
                step = max(step, had.rolled_ms[name].stop // had.step_ms - 1)
            surplus[name][step] += sign * sums[[_WAITING, _WAITING_P]]
    # Where silence is an outcome, the steps that lose their waiting forecasts are left with one class.
    fate = "expired" if settings.join.missing_outcome is None else "unobserved"
    lost = ledger.counts["pending"] - pending
    yield SumBatch(counts={"pending": -lost, fate: max(lost, 0), "predictions": max(-lost, 0)})
    for name in surplus.keys() & ledger.streams.keys():
        if steps := [step for step, sums in surplus[name].items() if abs(sums[0]) >= 0.5]:
            values = np.zeros((len(_STEPS), len(steps)))
            values[[_WAITING, _WAITING_P]] = -np.array([surplus[name][step] for step in steps]).T
            values[_STEPS.index("emitted")] = np.maximum(values[_WAITING], 0)
            values[_UNOBSERVED] = np.maximum(-values[_WAITING], 0) * (fate == "unobserved")
            zeros = np.zeros(len(steps), np.uint16)
            label = Label(name, OTHER, *ledger.streams[name].history.variants[0])
            yield SumBatch(
                activities=[Activity(label)], blocks=[Block("steps", 0, zeros, np.array(steps), zeros, values)]
            )
