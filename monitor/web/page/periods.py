"""Stretches of a stream's past, and the report as it reads for one of them."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from monitor.instants import to_datetime, to_epoch_ms
from monitor.report.document import Report, StreamReport
from monitor.stats.batch import batches
from monitor.stats.deciles import decile_tables, drifting_deciles
from monitor.stats.scores import summarise_all
from monitor.sums.periods import BASELINE_LAG_STEPS, Period
from monitor.sums.series import HistoriesOf, Series
from monitor.web.page.axes import month_start


class Past:
    """One stream's history, and how much of it may be judged."""

    def __init__(self, stream: StreamReport, history: Series) -> None:
        self.stream = stream
        self.history = history
        self.steps, sums = history.by_step()
        self.pairs = sums["pairs"]
        self.whole = Period(int(self.steps[0]), int(self.steps[-1]) + 1) if len(self.steps) else Period(0, 0)
        ripe_until = stream.join.ripe_until
        self.ripe = self.between(None, ripe_until) if ripe_until else Period(self.whole.start, self.whole.start)

    def between(self, start: datetime | None, end: datetime | None) -> Period:
        """The stream's steps that touch a stretch of time."""
        step_ms = self.history.step_ms
        first = to_epoch_ms(start) // step_ms if start else self.whole.start
        period = Period(first, -(-to_epoch_ms(end) // step_ms) if end else self.whole.stop).within(self.whole)
        return self.history.rolled_up.widened(period)

    def compared(self, start: datetime | None, end: datetime | None) -> tuple[Period, Period]:
        """The ripe steps in a stretch of time, and their baseline."""
        period = self.between(start, end).within(self.ripe)
        return period, self.history.rolled_up.widened(period.baseline)

    def time_of(self, step: int) -> datetime:
        return to_datetime(step * self.history.step_ms)

    def pairs_in(self, period: Period) -> float:
        first, last = self.steps.searchsorted(period)
        return float(self.pairs[first:last].sum())

    def named_periods(self) -> dict[str, Period]:
        """The periods that someone looking into the stream is likely to want, where they hold pairs."""
        window = Period.window_before(self.ripe.stop)
        periods = {"Latest window": window, "Baseline": window.baseline, "All time": self.ripe}
        for incident in self.stream.incidents[-1:]:
            during = self.between(incident.onset, incident.cleared_at)
            periods[f"Incident {incident.number}"] = during
            periods["Before its onset"] = Period(during.start - BASELINE_LAG_STEPS, during.start)
        judged = {name: period.within(self.ripe) for name, period in periods.items()}
        return {name: period for name, period in judged.items() if self.pairs_in(period)}

    def calendar_periods(self, most: int) -> dict[str, Period]:
        """Months, quarters, years or decades with pairs in them, newest first: the finest that are few enough."""
        judged = self.steps[(self.steps < self.ripe.stop) & (self.pairs > 0)] * self.history.step_ms
        months = judged.astype("datetime64[ms]").astype("datetime64[M]").astype(int) + 1970 * 12
        for length, name in _CALENDAR.items():
            starts = sorted(set((months // length * length).tolist()), reverse=True)
            if len(starts) <= most:
                spans = ((month_start(start), month_start(start + length)) for start in starts)
                return {name(start): self.between(start, end).within(self.ripe) for start, end in spans}
        return {}


_CALENDAR: dict[int, Callable[[datetime], str]] = {
    1: lambda start: f"{start:%B %Y}",
    3: lambda start: f"Q{start.month // 3 + 1} {start.year}",
    12: lambda start: str(start.year),
    120: lambda start: f"{start.year}s",
}


def report_for_period(
    report: Report, histories_of: HistoriesOf, start: datetime | None, end: datetime | None
) -> Report:
    """The report with each stream's window, baseline and deciles moved to the ripe steps from `start` up to `end`.

    Everything else, such as states, verdicts and counts, still describes the present.
    """
    streams = {}
    histories = zip(report.streams, histories_of(list(report.streams)), strict=True)
    for batch in batches(histories, lambda named: len(named[1].cells)):
        chosen = [(history, *Past(report.streams[name], history).compared(start, end)) for name, history in batch]
        windows = summarise_all((history, period) for history, period, _ in chosen)
        baselines = summarise_all((history, baseline) for history, _, baseline in chosen)
        for (name, _), window, baseline, deciles in zip(batch, windows, baselines, decile_tables(chosen), strict=True):
            drifting = drifting_deciles(deciles, report.drift_z)
            streams[name] = replace(
                report.streams[name], window=window, baseline=baseline, deciles=deciles, drifting_deciles=drifting
            )
    return replace(report, streams=streams)
