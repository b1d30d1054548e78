"""The report on a log, with no Kafka."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from monitor.arrays import Floats
from monitor.files.log import Log
from monitor.judge.judge import Judge
from monitor.judge.report import report_without_streams, stream_reports
from monitor.judge.verdict import verdict
from monitor.replay.replay import Progress, Replay
from monitor.report.document import JoinHealth, Report, StreamReport
from monitor.report.notices import Notice
from monitor.settings import load_settings

NO_TIMES = Notice(
    "no_times",
    "The log has no forecast times, so there are scores but no drift verdict and no calibrated figures. "
    "Name their column with --field time=COLUMN.",
)
NO_RESOLUTION_TIMES = Notice(
    "no_resolution_times",
    "The log does not say when each outcome became known, so a calibrator could learn from the future and there are "
    "no calibrated figures. Add --field resolved=COLUMN, or say how long outcomes take, as in --set join.horizon=5d.",
)


def audit(
    log: object,
    outcomes: object = None,
    *,
    fields: Mapping[str, str] | None = None,
    where: Mapping[str, object] | None = None,
    settings: Mapping[str, object] | None = None,
    config: str | Path | None = None,
) -> dict[str, Any]:
    """The report that `calmon audit --json` prints, for a path or a pandas or polars DataFrame.

    `fields` maps roles to columns, `where` columns to a value or a list of them, and `settings` dotted names to
    values. A log that cannot be read raises ValueError.
    """
    loaded = load_settings(
        {**(settings or {}), **{f"fields.{role}": name for role, name in (fields or {}).items()}},
        config=Path(config) if config else None,
    )
    allowed = {
        column: value if isinstance(value, Collection) and not isinstance(value, str) else [value]
        for column, value in (where or {}).items()
    }
    with Log(log, loaded, int(time.time() * 1000), outcomes, allowed) as opened:
        report: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(report_on(opened, Replay(opened))))
    return report


def missing_times(log: Log) -> Notice | None:
    return None if log.has_resolution_times else NO_RESOLUTION_TIMES if log.has_times else NO_TIMES


def report_on(log: Log, replay: Replay, progress: Progress = iter) -> Report:
    """Play the log to its end."""
    replay.play(progress)
    exact = {}
    for name, stream in replay.judge.streams.items():
        replay.shard.count_episodes(name, stream.history)
        if (cells := replay.shard.pop_cells(name, stream.history)) is not None:
            exact[name] = cells
        for incident in stream.tracker.incidents:
            incident.paged = True  # even where it also ended within the stride in which it was found
    report = whole_report(replay.judge, replay.now_ms, exact)
    report.rejected_examples = log.rejects.examples()
    report.warnings += log.rejects.notices()
    if notice := missing_times(log):
        report.warnings.append(notice)
        for stream_report in report.streams.values():
            _leave_out_what_is_unknown(stream_report, log.has_times)
    if not log.has_times:
        report.generated_at = None
    return report


def whole_report(judge: Judge, now_ms: int, exact: Mapping[str, Floats]) -> Report:
    """The report with every stream. `exact` is as `stream_reports` takes it."""
    report = report_without_streams(judge, now_ms)
    judge.pools_due()  # which groups the streams by pool
    report.streams = stream_reports(judge, [stream for _, stream in sorted(judge.streams.items())], now_ms, exact)
    return report


def _leave_out_what_is_unknown(stream: StreamReport, has_times: bool) -> None:
    stream.calibrator.status = "The log does not say when outcomes became known."
    for summary in (stream.overall, stream.window, stream.baseline, *stream.course.windows):
        summary.calibrated_brier = None
        if not has_times:
            summary.start = summary.end = None
    if not has_times:
        stream.state, stream.needs = "warming_up", "a time for each forecast"
        stream.warnings.insert(0, NO_TIMES)
        stream.join = JoinHealth(pending=stream.join.pending, coverage=stream.join.coverage)
    stream.verdict = verdict(stream)
