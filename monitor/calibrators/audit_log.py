"""A pool's events, as people read them."""

from monitor.calibrators.registry import Event, PoolLog
from monitor.instants import to_datetime
from monitor.report.calibration import Promotion


def promotions(log: PoolLog) -> list[Promotion]:
    return [describe(version, took_effect, event) for version, took_effect, event in log.events()]


def describe(version: int, took_effect: bool, event: Event) -> Promotion:
    entry = Promotion(
        version=version,
        at=to_datetime(event.at_ms),
        action=event.action,
        method=event.method,
        promoted_by=event.by if took_effect else None,
        served_raw=list(event.exempt),
    )
    if evidence := event.evidence:
        entry.data_start, entry.data_end = to_datetime(evidence.data_start_ms), to_datetime(evidence.data_end_ms)
        entry.held_out_pairs, entry.held_out_brier = evidence.pairs, evidence.brier
        entry.held_out_raw_brier, entry.held_out_replaced_brier = evidence.raw_brier, evidence.replaced_brier
        entry.flips = evidence.flips
    return entry
