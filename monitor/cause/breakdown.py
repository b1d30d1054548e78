"""A stream's window taken apart by segment, model, prompt and execution, and what is worth a warning in that."""

import numpy as np

from monitor.arrays import Floats, Ints
from monitor.cause.changes import VERSIONED, ChangeLog
from monitor.cause.score_shift import STEPS_READ, score_shift
from monitor.cause.selection import executed_forecasts, executed_only_notice
from monitor.drift.ripeness import Ripeness
from monitor.report.document import Breakdown, Selection, Slice
from monitor.report.notices import Notice
from monitor.stats.batch import Runs
from monitor.stats.correlation import repetition, variance_inflation
from monitor.sums.history import EXECUTED, EXECUTION_UNKNOWN, History
from monitor.sums.periods import Period
from monitor.sums.slices import Labels, Slices, quoted, ratio, totals

MAX_CHANGES = 50  # the newest of each kind, so that daily prompt edits do not push the models out
MAX_SLICES = 12  # of each kind, the largest
UNNAMED = "(none)"
SIDE_BY_SIDE_STEPS = 3  # out of the latest RECENT: more than a changeover takes
RECENT = 7
MIN_MIX_MOVED = 0.15  # share of the forecasts that would have to change segment to restore the baseline's mix
MIN_REPEATED_SHARE = 0.1


def breakdown(history: History, ripeness: Ripeness) -> tuple[Breakdown, list[Notice]]:
    steps, fields = history.by_step()
    if not len(steps):
        return Breakdown(), []
    resolved = steps[fields["n"] > 0]
    # Until a step is ripe, what has resolved so far is all there is to show.
    stop = 1 + (int((resolved if len(resolved) else steps)[-1]) if ripeness.newest is None else ripeness.newest)
    period = Period.window_before(stop)
    window, baseline = Slices(history, period), Slices(history, period.baseline)
    latest = Slices(history, Period(int(steps[-STEPS_READ:][0]), int(steps[-1]) + 1))
    change_log = ChangeLog(history)
    labels = change_log.labels
    tabulate = _Tabulator(window, baseline, repetition(history, *period))
    shift, shift_notice = score_shift(latest)
    begun = [handover for handover in change_log.handovers if not handover.completes]
    log = sorted(handover for what in VERSIONED for handover in [h for h in begun if h.what == what][-MAX_CHANGES:])
    repeated_share = history.episodes.repeated_share()
    result = Breakdown(
        changes=change_log.described(log, None if ripeness.newest is None else stop),
        segments=tabulate.by_label(labels["segment"]),
        models=tabulate.by_label(labels["model"]),
        prompts=tabulate.by_label(labels["prompt"]),
        selection=tabulate.selection(),
        repeated_rows=round(repeated_share * fields["pairs"].sum()),
        score_shift=shift,
    )
    notices = (
        executed_only_notice(window, ripe=ripeness.newest is not None),
        _side_by_side_notice(latest, labels["model"]),
        _mix_notice(result.segments, window.emitted.sum(), baseline.emitted.sum()),
        _repeats_notice(history, result.repeated_rows) if repeated_share >= MIN_REPEATED_SHARE else None,
        shift_notice,
    )
    return result, [notice for notice in notices if notice]


class _Tabulator:
    def __init__(self, window: Slices, baseline: Slices, repeats: float) -> None:
        self.window, self.baseline = window, baseline
        n, positives, p = (window.by_decile(sums) for sums in (window.n, window.positives, window.p))
        rate = (positives + p) / np.maximum(2 * n, 1e-9)  # half observed, half forecast: never 0 through luck alone
        variance = repeats * window.n * (rate * (1 - rate))[window.decile]
        terms = window.by_step(window.centred_residual())[:, None]
        self.variance = variance * variance_inflation(terms, np.array([[variance.sum()]]), Runs([len(terms)])).item()
        self.forecasts, self.baseline_forecasts = float(window.emitted.sum()), float(baseline.emitted.sum())

    def _sums(self, groups: Ints, baseline_groups: Ints, width: int) -> Floats:
        now, then = self.window, self.baseline
        return np.array(
            [
                *(totals(groups, sums, width) for sums in (now.emitted, now.n, now.positives, now.p, self.variance)),
                *(totals(baseline_groups, sums, width) for sums in (then.emitted, then.n, then.residual)),
            ]
        )

    def _slice(self, name: str, sums: list[float]) -> Slice:
        forecasts, n, positives, p, variance, baseline_forecasts, baseline_n, baseline_residual = sums
        return Slice(
            name=name or UNNAMED,
            n=round(n),
            share=min(1.0, forecasts / self.forecasts) if self.forecasts else 0.0,
            baseline_share=min(1.0, baseline_forecasts / self.baseline_forecasts) if self.baseline_forecasts else None,
            predicted=p / n if n else None,
            observed=positives / n if n else None,
            residual=(positives - p) / n if n else None,
            residual_se=max(variance, 0) ** 0.5 / n if n else None,
            baseline_residual=baseline_residual / baseline_n if baseline_n else None,
        )

    def by_label(self, labels: Labels) -> list[Slice]:
        if not any(labels.names):
            return []
        codes = labels.of_variant
        sums = self._sums(codes[self.window.variant], codes[self.baseline.variant], len(labels.names))
        seen = np.flatnonzero(sums[0] + sums[5])
        rows = zip(seen.tolist(), sums[:, seen].T.tolist(), strict=True)
        largest = sorted(rows, key=lambda row: (-row[1][0], -row[1][5], labels.names[row[0]]))[:MAX_SLICES]
        return [self._slice(labels.names[code], row) for code, row in largest]

    def selection(self) -> Selection:
        window = self.window
        sums = self._sums(window.execution, self.baseline.execution, EXECUTION_UNKNOWN + 1)
        everything, executed = self._slice("all", sums.sum(axis=1).tolist()), None
        if sums[:2, :EXECUTION_UNKNOWN].any():
            sums[[0, 5], EXECUTED] = executed_forecasts(window), executed_forecasts(self.baseline)
            executed = self._slice("executed", sums[:, EXECUTED].tolist())
        by_decile = zip(window.by_decile(window.n).tolist(), window.by_decile(window.emitted).tolist(), strict=True)
        shares = [min(1.0, n / forecasts) if forecasts else None for n, forecasts in by_decile]
        return Selection(all=everything, executed=executed, resolved_share=shares)


def _side_by_side_notice(rows: Slices, models: Labels, min_share: float = 0.02) -> Notice | None:
    """Models that each made `min_share` of the latest forecasts, in the same steps."""
    if models.named.sum() < 2:
        return None
    forecasts = rows.by_step_and(models.of_variant[rows.variant], len(models.names), rows.emitted)[-RECENT:]
    shares = ratio(forecasts.sum(axis=0), forecasts.sum())
    in_use = np.flatnonzero(models.named & (shares >= min_share))
    present = (forecasts[:, in_use] > 0).astype(np.int64)
    together = present.T @ present
    np.fill_diagonal(together, 0)
    needed = 1 if len(rows.steps) == 1 else SIDE_BY_SIDE_STEPS  # a log without times is one step
    parallel = sorted(in_use[(together >= needed).any(axis=0)].tolist(), key=lambda code: -shares[code])
    if not parallel:
        return None
    listed = ", ".join(f"{quoted(models.names[code])} {shares[code]:.0%}" for code in parallel[:4])
    return Notice(
        "mixed_models",
        f"{len(parallel)} models run side by side in this stream ({listed}), so its scores blend them. "
        "To judge each alone, map `stream` to the model's field, as in `--field stream=model_version`.",
    )


def _mix_notice(
    segments: list[Slice], forecasts: float, baseline_forecasts: float, z_limit: float = 4.0
) -> Notice | None:
    if len(segments) < 2 or not forecasts or not baseline_forecasts:
        return None
    now, then = np.array([(segment.share, segment.baseline_share) for segment in segments]).T
    most = int((now - then).argmax())
    error = np.sqrt((1 / forecasts + 1 / baseline_forecasts) / 4)  # of a share, at its largest
    if np.abs(now - then).sum() / 2 < MIN_MIX_MOVED or now[most] - then[most] < z_limit * error:
        return None
    moved = [quoted(segment.name) for segment in segments if _has_moved(segment, baseline_forecasts / forecasts)]
    within = (
        f"The residual has also moved within {', '.join(moved[:3])}." if moved else "No segment's residual has moved."
    )
    return Notice(
        "mix_changed",
        f"The mix of segments has changed: {quoted(segments[most].name)} is {now[most]:.0%} of the window, against "
        f"{then[most]:.0%} of the baseline. {within}",
    )


def _has_moved(segment: Slice, baseline_size: float, z_limit: float = 3.0) -> bool:
    if segment.residual is None or segment.baseline_residual is None or not segment.baseline_share:
        return False
    error = (segment.residual_se or 0) * (1 + segment.share / (segment.baseline_share * baseline_size)) ** 0.5
    return bool(abs(segment.residual - segment.baseline_residual) > z_limit * error)


def _repeats_notice(history: History, repeated_rows: int) -> Notice:
    return Notice(
        "repeated_episodes",
        f"{repeated_rows:,} pairs ({history.episodes.repeated_share():.0%}) repeat an episode: the same question, or "
        f"the same entity and resolution time. It takes about {history.design_effect:.1f} pairs to say as "
        "much as one independent outcome.",
    )
