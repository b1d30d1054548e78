"""A stream's report in a few sentences: what moved, since when, why, and what to do."""

from monitor.report.document import Cause, Incident, Kind, StreamReport
from monitor.report.notices import NoticeCode
from monitor.report.wording import moment

KINDS: dict[Kind, str] = {
    "overconfident": "forecasts have become overconfident",
    "underconfident": "forecasts have become underconfident",
    "too_high": "forecasts have become too high",
    "too_low": "forecasts have become too low",
    "reshaped": "the calibration curve has changed shape",
    "resolution_lost": "forecasts no longer tell outcomes apart, and are off",
}
CAUSES: dict[Cause, str] = {
    "prompt_edit": "Likely cause: a prompt edit.",
    "model_change": "Likely cause: a model change.",
    "selection": "Likely cause: selection.",
    "unexplained": "Cause unexplained.",
}
# Warnings that change how every other figure is to be read, so the verdict is not complete without them.
CAVEATS: dict[NoticeCode, str] = {
    "inverted_outcomes": "the outcomes look inverted",
    "ids_not_unique": "ids are not unique, so some forecasts were dropped as duplicates",
    "executed_only": "only executed forecasts get outcomes",
}


def verdict(stream: StreamReport) -> str:
    codes = {notice.code for notice in stream.warnings}
    incident = stream.open_incident
    sentences = [_drift(incident), CAUSES[incident.cause], incident.advice] if incident else [_state(stream, codes)]
    if incident and stream.state == "stale":
        sentences.append(_stale(stream))
    if caveats := [text for code, text in CAVEATS.items() if code in codes]:
        sentences.append(f"Warning: {'; '.join(caveats)}.")
    standing = [notice.message for notice in stream.warnings if notice.code == "standing_miscalibration"]
    sentences += standing
    lacks_calibrated_figures = stream.overall.n and stream.overall.calibrated_brier is None
    if (incident or standing) and not lacks_calibrated_figures:
        sentences.append(_calibrator(stream, incident))
    return " ".join(sentence for sentence in sentences if sentence)


def _drift(incident: Incident) -> str:
    return f"Drifting since {moment(incident.onset)}: {KINDS[incident.kind]} by {incident.size_points:.1f} points."


def _stale(stream: StreamReport) -> str:
    forecast, outcome = stream.join.newest_forecast, stream.join.newest_outcome
    newest = [
        f"the newest {what} is from {moment(at)}" for what, at in (("forecast", forecast), ("outcome", outcome)) if at
    ]
    return f"Stale: {' and '.join(newest) or 'nothing is arriving'}."


def _state(stream: StreamReport, codes: set[NoticeCode]) -> str:
    if "no_times" in codes:
        return f"No drift verdict, because the forecasts have no times.{_score(stream)}"
    if stream.state == "stale":
        return f"{_stale(stream)} Nothing can be said about drift since."
    if stream.state == "warming_up":
        needs = (stream.needs or "").rstrip(".")
        return f"Warming up: needs {needs}." if needs else "Warming up: too little data to judge drift."
    last = max(stream.incidents, key=lambda incident: incident.number, default=None)
    if last and last.cleared_at:
        ending = "was accepted" if last.ended_by == "accept" else "cleared"
        return f"No drift since the last incident {ending} on {moment(last.cleared_at)}.{_score(stream)}"
    return f"No drift.{_score(stream)}"


def _score(stream: StreamReport) -> str:
    overall = stream.overall
    return "" if overall.brier is None else f" Brier {overall.brier:.3g} over {overall.n:,} pairs."


def _calibrator(stream: StreamReport, incident: Incident | None) -> str:
    if stream.calibrator.compensating:
        return f"The calibrator (version {stream.calibrator.version}) is compensating."
    if incident and incident.kind == "resolution_lost":
        return "The calibrator is not compensating, and cannot: the fault is upstream."
    return "The calibrator is not compensating."
