"""What an incident tells the person on call to do."""

from monitor.cause.selection import CoverageBreak
from monitor.report.document import Change
from monitor.report.wording import moment
from monitor.sums.slices import quoted

RETEST = "run `calmon retest` on fixtures from before the onset"


def _named(change: Change) -> str:
    return f"the {change.what} changed from {quoted(change.before)} to {quoted(change.after)} on {moment(change.at)}"


def after_change(change: Change, alongside: Change | None, undone: Change | None) -> str:
    finding = f"It began when {_named(change)}."
    if alongside:
        finding += f" At about the same time {_named(alongside)}, and the data cannot tell the two apart."
    if undone:
        return f"{finding} That was rolled back on {moment(undone.at)}: wait for later outcomes to clear the incident."
    if change.what == "prompt":
        return f"{finding} Roll the prompt back to {quoted(change.before)} rather than recalibrate."
    return (
        f"{finding} Go back to {quoted(change.before)}, or keep the new model, let the calibrator refit and "
        "run `calmon accept`."
    )


def after_traffic_moved(what: str, name: str, before: float, after: float) -> str:
    finding = f"The share of {what} {quoted(name)} went from {before:.0%} to {after:.0%}"
    if what == "segment":
        return (
            f"{finding}, while each segment is calibrated as before: the mix changed, not the model. Give segments "
            "streams of their own, or run `calmon accept` if the new mix is here to stay."
        )
    return f"{finding}, and it is calibrated differently. Move the traffic back, or give each {what} its own stream."


def after_execution_moved(before: float, after: float) -> str:
    return (
        f"Executed forecasts went from {before:.0%} to {after:.0%} of those with outcomes, and they are calibrated as "
        "before: what is scored changed, not the model. Send every forecast and its outcome; do not recalibrate."
    )


def after_coverage_moved(coverage: CoverageBreak) -> str:
    return (
        f"Which forecasts get an outcome changed at the onset ({coverage.before:.0%} did before, {coverage.after:.0%} "
        "since), so the model may be as it was. Send outcomes for every forecast before you recalibrate."
    )


def unexplained(nearest: Change | None, versioned: bool, segment: str | None) -> str:
    confined = f"The shift is mostly in segment {quoted(segment)}. " if segment else ""
    if nearest:
        return (
            f"{confined}Near the onset {_named(nearest)}, but the data do not tie the shift to that. "
            f"Roll nothing back yet: {RETEST}."
        )
    finding = "No model or prompt changed near the onset" if versioned else "The forecasts name no model or prompt"
    return f"{confined}{finding}: {RETEST} to tell a changed world from a changed provider."
