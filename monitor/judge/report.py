"""The judge's state, written out as the report."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.arrays import Floats
from monitor.calibration.trainer import Members
from monitor.cause.breakdown import breakdown
from monitor.cause.explain import explain
from monitor.instants import to_datetime
from monitor.judge.judge import Judge
from monitor.judge.ledger import STREAMS_REFUSED, STREAMS_UNNAMED
from monitor.judge.stream import COURSE_WINDOWS, Stream
from monitor.judge.verdict import verdict
from monitor.report.document import Counts, Course, Decile, JoinHealth, Report, StreamReport, Summary
from monitor.report.notices import Notice
from monitor.report.wording import plural
from monitor.stats.deciles import decile_tables, drifting_deciles
from monitor.stats.scores import summarise_all
from monitor.stats.standing import is_unstable, standing_faults
from monitor.sums.history import History
from monitor.sums.periods import Period

_Scores = Mapping[tuple[History, Period | None], Summary]


def stream_reports(
    judge: Judge, streams: Sequence[Stream], now_ms: int, exact: Mapping[str, Floats] | None = None
) -> dict[str, StreamReport]:
    """These streams' parts of the report, by name. Many at once cost much less. Nothing that is stored changes.

    `exact` holds, by stream, one cell for each distinct probability.
    """
    windows = [(stream.history, stream.tracker.ripeness.window) for stream in streams]
    spans = dict.fromkeys(
        (history, period) for history, window in windows for period in (None, window.baseline, *_course(window))
    )
    cells = {stream.history: exact[stream.name] for stream in streams if exact and stream.name in exact}
    scores = dict(zip(spans, summarise_all(spans, cells), strict=True))
    tables = decile_tables((history, window, window.baseline) for history, window in windows)
    members = {pool: dict(judge.members(pool)) for pool in {stream.pool for stream in streams}}
    for stream in streams:  # one may have changed its pool since the round began
        members[stream.pool].setdefault(stream.name, (stream.history, stream.tracker.ripeness))
    return {
        stream.name: _stream_report(judge, stream, members[stream.pool], now_ms, scores, deciles)
        for stream, deciles in zip(streams, tables, strict=True)
    }


def _course(window: Period) -> list[Period]:
    """The adjacent windows that end with this one, oldest first."""
    lags = [window.length * back for back in reversed(range(COURSE_WINDOWS))]
    return [Period(window.start - lag, window.stop - lag) for lag in lags]


def _stream_report(
    judge: Judge, stream: Stream, members: Members, now_ms: int, scores: _Scores, deciles: list[Decile]
) -> StreamReport:
    history, tracker = stream.history, stream.tracker
    ripeness = tracker.ripeness
    assessment = tracker.assess(history, now_ms)
    overall, window = scores[history, None], scores[history, ripeness.window]
    windows = [scores[history, period] for period in _course(ripeness.window) if scores[history, period].n]
    course = Course(windows=windows, unstable=is_unstable(windows))
    parts, cause_notices = breakdown(history, ripeness)
    calibrator, calibrator_notices = judge.trainer(stream.pool).report(stream.name, members, judge.registry)
    incidents = [replace(incident) for incident in tracker.incidents]
    for incident in incidents:
        if incident.cleared_at is None:  # its cause is weighed again as pairs come
            explain(history, incident, ripeness, incidents)
    report = StreamReport(
        state=assessment.state,
        verdict="",
        needs=assessment.needs,
        overall=overall,
        window=window,
        baseline=scores[history, ripeness.window.baseline],
        course=course,
        deciles=deciles,
        drifting_deciles=drifting_deciles(deciles, judge.settings.drift.z),
        incidents=incidents,
        warnings=[
            *_stream_notices(judge, stream),
            *assessment.notices,
            *_standing_notices(history, overall, ripeness.window if window.n else None),
            *([_unstable_notice(windows)] if course.unstable and not tracker.open_incidents else []),
            *calibrator_notices,
            *cause_notices,
        ],
        calibrator=calibrator,
        breakdown=parts,
        join=_join_health(stream),
    )
    report.verdict = verdict(report)
    return report


def report_without_streams(judge: Judge, now_ms: int) -> Report:
    settings, ledger = judge.settings, judge.ledger
    sample = min(ledger.samples.values(), default=1.0)
    warnings = []
    if sample < settings.join.sample * 0.99:
        message = (
            f"The join has reached join.max_memory and keeps {sample:.1%} of the ids, chosen by hash. "
            "Figures stay unbiased but less sure. Raise it, add workers, or shorten join.dedupe and join.max_wait."
        )
        warnings.append(Notice("thinning", message))
    if ledger.counts[STREAMS_REFUSED] or ledger.counts[STREAMS_UNNAMED]:
        message = (
            f"There are more than {settings.limits.streams:,} streams. The later ones are served and counted, "
            "but not monitored. Raise limits.streams, or check the field that the stream role reads."
        )
        warnings.append(Notice("too_many_streams", message))
    return Report(
        generated_at=to_datetime(now_ms),
        step_seconds=settings.time.step / 1000,
        drift_z=settings.drift.z,
        sample=sample,
        counts=_counts(ledger.counts),
        input_lost_at=to_datetime(ledger.input_lost_ms) if ledger.input_lost_ms else None,
        warnings=warnings,
    )


def _counts(counts: Counter[str]) -> Counts:
    def rejected(side: str) -> Counter[str]:
        return +Counter({name.partition(":")[2]: n for name, n in counts.items() if name.startswith(f"{side}:")})

    report = Counts(
        rejected=dict(sorted((rejected("predictions") + rejected("outcomes")).items())),
        rejected_predictions=dict(sorted(rejected("predictions").items())),
        rejected_outcomes=dict(sorted(rejected("outcomes").items())),
    )
    for name in counts.keys() & set(Counts.__struct_fields__):
        setattr(report, name, counts[name])
    return report


def _join_health(stream: Stream) -> JoinHealth:
    history, ripeness = stream.history, stream.tracker.ripeness
    ripe_until_ms = None if ripeness.newest is None else (ripeness.newest + 1) * history.step_ms
    times = (ripe_until_ms, history.newest_forecast_ms, history.newest_outcome_ms)
    ripe_until, newest_forecast, newest_outcome = (None if time is None else to_datetime(time) for time in times)
    return JoinHealth(
        pending=round(history.by_step()[1]["waiting"].sum()),
        coverage=ripeness.coverage,
        wait_seconds=None if ripeness.wait_ms is None else ripeness.wait_ms / 1000,
        ripe_until=ripe_until,
        newest_forecast=newest_forecast,
        newest_outcome=newest_outcome,
    )


def _standing_notices(history: History, overall: Summary, window: Period | None) -> list[Notice]:
    if not overall.positives or not overall.negatives:
        return []
    steps = history.by_step()[0]
    # Steps after the window are not ripe: whichever outcome resolves sooner is too common in them.
    level, tilt, is_inverted = standing_faults(history, Period(steps[0], window.stop if window else steps[-1] + 1))
    if is_inverted:
        message = (
            "The outcomes look inverted: the higher the forecast, the rarer the event. Check that the probability "
            "and the outcome mean the same class (outcome.positive, outcome.negative)."
        )
        return [Notice("inverted_outcomes", message)]
    faults = []
    if level:
        faults.append(f"too {'low' if level > 0 else 'high'} by {100 * abs(level):.2g} points on average")
    if tilt:
        faults.append(f"{'under' if tilt > 0 else 'over'}confident by {100 * abs(tilt):.2g} points")
    message = f"Raw forecasts are miscalibrated throughout: {' and '.join(faults)}."
    return [Notice("standing_miscalibration", message)] if faults else []


def _unstable_notice(windows: list[Summary]) -> Notice:
    slopes = [window.slope for window in windows if window.slope is not None]
    intercepts = [window.intercept for window in windows if window.intercept is not None]
    message = (
        f"Calibration differs between recent windows by more than chance (slope {min(slopes):.2f} to "
        f"{max(slopes):.2f}, intercept {min(intercepts):.2f} to {max(intercepts):.2f}), so a fixed correction "
        "would go out of date."
    )
    return Notice("unstable_coefficients", message)


def _stream_notices(judge: Judge, stream: Stream) -> list[Notice]:
    notices = []
    if stream.reused_ids:
        message = (
            f"Ids are not unique: {stream.reused_ids:,} came again with another probability and were left out as "
            "duplicates. Map id to fields that name one forecast, such as --field id=run_id+ticker."
        )
        notices.append(Notice("ids_not_unique", message))
    recent = stream.history.by_step(stream.tracker.ripeness.window.baseline[0])[1]
    if unobserved := round(recent["unobserved"].sum()):
        message = (
            f"Outcomes were lost, so the silence of {plural(unobserved, 'forecast')} is not taken for an outcome. "
            "Their steps are left out of verdicts and learning, and the scores have only their reported outcomes."
        )
        notices.append(Notice("outcomes_lost", message))
    if stream.has_overflowed:
        message = (
            f"More than {judge.settings.limits.variants} models, prompts or segments are in use, and the later ones "
            "are counted as (other). Hash the prompt's template, not each request, or raise limits.variants."
        )
        notices.append(Notice("too_many_variants", message))
    return notices
