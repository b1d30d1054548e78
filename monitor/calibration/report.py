"""What the report says of a stream's calibrator: what is served, why nothing better is, and what it cannot mend."""

from typing import NamedTuple

import numpy as np

from monitor.calibration.audit_log import promotions
from monitor.calibration.creep import Creep
from monitor.calibration.member import Member, MemberRules
from monitor.calibration.pairs import Pairs
from monitor.calibration.refit import Refit
from monitor.calibration.registry import PoolLog, Registry
from monitor.calibration.table import Table
from monitor.drift.ripeness import Ripeness
from monitor.report.document import CalibratorReport
from monitor.report.notices import Notice
from monitor.settings import CalibrationSettings
from monitor.stats.batch import Runs
from monitor.stats.correlation import repetition
from monitor.stats.logistic import NOTHING, fit_lines, why_no_line
from monitor.sums.bins import BINS, DECILE_OF_BIN, DECILES, logit
from monitor.sums.history import History
from monitor.sums.periods import WINDOW_STEPS

_SHOWN_RAW = np.r_[0, 0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99, 1]


class Standing(NamedTuple):
    """What the trainer knows of a stream and its pool."""

    member: Member
    differs: bool
    refit: Refit
    creep: Creep | None
    awaits_replay: bool


def report_calibrator(
    pool: str,
    stream: str,
    history: History,
    ripeness: Ripeness,
    registry: Registry,
    settings: CalibrationSettings,
    standing: Standing,
) -> tuple[CalibratorReport, list[Notice]]:
    log, (version, table) = registry.log(pool), registry.served(pool, stream)
    sums = history.cells.total(BINS, *ripeness.window)
    scaled = np.vstack((sums[:3] / repetition(history, *ripeness.window), sums[0]))
    window = Pairs.of_sums(np.zeros(BINS, np.int64), np.arange(BINS), scaled)
    found = (
        _one_class(history) or _one_class_missing(standing.member),
        _resolution_lost(window),
        _differs(pool, stream in log.exempt) if standing.differs else None,
        _creeping(standing.creep, window) if version else None,
    )
    notices = [notice for notice in found if notice]
    report = CalibratorReport(
        pool=pool,
        version=version,
        method=log.serving.method if version else settings.method,
        pinned=log.pinned,
        status=_status(pool, stream, log, settings, standing, {notice.code for notice in notices}),
        compensating=bool(version) and _compensates(table, window),
        raw=_SHOWN_RAW.tolist(),
        calibrated=[float(f"{value:.10g}") for value in table.apply(_SHOWN_RAW)],
        history=promotions(log),
    )
    return report, notices


def _status(
    pool: str, stream: str, log: PoolLog, settings: CalibrationSettings, standing: Standing, codes: set[str]
) -> str:
    if "resolution_lost" in codes:
        return "Recalibration cannot help: resolution has collapsed, and the fault is upstream."
    if log.pinned:
        return f"Pinned at version {log.version}. `calmon calibrator unpin {pool}` resumes automatic refits."
    if settings.method == "none":
        return "Automatic refits are off (calibration.method)."
    if "one_class" in codes:
        return "Not learning: one class of outcome is missing."
    if MemberRules().has_low_coverage(standing.member):
        return f"Not learning: under {MemberRules.least_coverage:.0%} of forecasts get an outcome."
    if stream in log.exempt:
        return "Served raw: its pool's calibrator would make it worse."
    if settings.approval == "manual" and log.awaiting_approval:
        return f"Version {log.newest} awaits approval: `calmon calibrator promote {pool} {log.newest}`."
    if standing.awaits_replay:
        return "Waiting its turn to learn from its history."
    if standing.refit.learner.state.candidate is None:
        return "Waiting for ripe outcomes to learn from."
    if log.version:
        return f"Version {log.version} is served until a refit beats it on later outcomes."
    earned = min(standing.refit.state.gate.lead / standing.refit.first_lead, 0.99)
    return (
        f"Served raw: no correction has beaten raw forecasts on later outcomes ({earned:.0%} of the evidence needed)."
    )


def _one_class(history: History) -> Notice | None:
    """Looks at unripe steps too: where only positives are reported, none may ever ripen."""
    _, sums = history.by_step()
    recent = np.flatnonzero(sums["n"])[-WINDOW_STEPS:]
    n, positives, surprise = (float(sums[name][recent].sum()) for name in ("n", "positives", "log_loss"))
    if NOTHING < positives < n - NOTHING or min(n, surprise) / repetition(history) < MemberRules.improbable_run:
        return None
    seen = int(positives > n / 2)
    message = (
        f"All of the last {n:,.0f} outcomes are {seen}, so no calibrator is learned from them. If only those are ever "
        f"reported, set join.missing_outcome = {1 - seen} and join.horizon."
    )
    return Notice("one_class", message)


def _one_class_missing(member: Member) -> Notice | None:
    missing_class = MemberRules().missing_class(member)
    if missing_class is None or member.surplus**2 <= 2 * member.resolved:  # about four errors of the discounted sum
        return None
    message = (
        f"The outcomes that are missing look like {missing_class}s, and would account for the miscalibration, "
        "so no calibrator is learned. Report them, or set join.missing_outcome and join.horizon."
    )
    return Notice("one_class", message)


def _resolution_lost(window: Pairs, collapsed: float = 0.4, useful: float = 0.1, errors: float = 2.5) -> Notice | None:
    """Where the slope is surely below `collapsed`, and not surely further from zero than `useful`."""
    inner = (window.bins > 0) & (window.bins < BINS - 1)
    n, positives = window.n[inner], window.positives[inner]
    if window.n[inner].sum() < 0.9 * window.n.sum() or why_no_line(n, positives, Runs([len(n)]))[0]:
        return None  # forecasts of exactly 0 and 1 are outside the slope, and may hold the resolution
    (_, (slope,)), covariance = fit_lines(n, positives, logit(window.p[inner]), Runs([len(n)]))
    margin = errors * np.sqrt(covariance[1, 1, 0])
    if slope + margin > collapsed or abs(slope) - margin > useful:
        return None
    message = (
        f"The forecasts no longer tell outcomes apart (slope {slope:.2f}). Recalibration cannot help: at best it "
        "serves the base rate. The fault is upstream, in the model or its inputs."
    )
    return Notice("resolution_lost", message)


def _differs(pool: str, is_exempt: bool) -> Notice:
    now = "is served raw" if is_exempt else "one calibrator cannot suit both"
    message = f"This stream is calibrated unlike the rest of pool {pool}, and {now}. Give it a pool of its own."
    return Notice("differs_from_pool", message)


def _creeping(creep: Creep | None, window: Pairs) -> Notice | None:
    pull = creep.pull(window.n, window.p) if creep else None
    if not pull:
        return None
    message = (
        f"The calibrator has pulled further the same way in each of three months, from {100 * pull[0]:.2g} to "
        f"{100 * pull[1]:.2g} points. It is hiding a model that keeps moving: look upstream."
    )
    return Notice("calibrator_creep", message)


def _compensates(table: Table, window: Pairs) -> bool:
    """Whether the served table removes more than half of the window's squared miscalibration, beyond its noise."""
    deciles = DECILE_OF_BIN[window.bins]
    n, positives, raw, served = (
        np.bincount(deciles, sums, DECILES)[np.unique(deciles)]
        for sums in (window.n, window.positives, window.n * window.p, window.n * table.apply(window.p))
    )
    noise = (positives * (n - positives) / n**2).sum()
    before, after = (((positives - expected) ** 2 / n).sum() - noise for expected in (raw, served))
    return bool(before > noise and after < before / 2)
