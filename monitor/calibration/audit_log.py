"""A pool's events, as people read them."""

from msgspec import Struct

from monitor.calibration.orders import version_event
from monitor.calibration.registry import Event, PoolLog
from monitor.calibration.table import Table
from monitor.instants import to_datetime
from monitor.report.document import Promotion


class PoolListing(Struct):
    pool: str
    version: int  # being served
    pinned: bool
    newest: int
    awaiting_approval: bool
    history: list[Promotion]


class Version(Struct):
    """One version. With its `raw` and `calibrated`, this is also a file that `import` reads."""

    pool: str
    version: int
    served: bool
    pinned: bool
    method: str
    history: list[Promotion]
    raw: list[float]
    calibrated: list[float]


def listing(pool: str, log: PoolLog) -> PoolListing:
    return PoolListing(pool, log.version, log.pinned, log.newest, log.awaiting_approval, promotions(log))


def version_of(pool: str, log: PoolLog, version: int) -> tuple[Version, Table]:
    event, served = version_event(log, version), version == log.version
    table, history = event.curve.table(), [entry for entry in promotions(log) if entry.version == version]
    points = table.raw.tolist(), table.calibrated.tolist()
    return Version(pool, version, served, served and log.pinned, event.method, history, *points), table


def promotions(log: PoolLog) -> list[Promotion]:
    return [describe(version, took_effect, event) for version, took_effect, event in log.events()]


def describe(version: int, took_effect: bool, event: Event) -> Promotion:
    entry = Promotion(
        version=version,
        at=to_datetime(event.at_ms),
        action=event.action,
        method=event.method,
        by=event.by,
        promoted_by=event.by if took_effect else None,
        served_raw=list(event.exempt),
    )
    if evidence := event.evidence:
        entry.data_start, entry.data_end = to_datetime(evidence.data_start_ms), to_datetime(evidence.data_end_ms)
        entry.held_out_pairs, entry.held_out_brier = evidence.pairs, evidence.brier
        entry.held_out_raw_brier, entry.held_out_replaced_brier = evidence.raw_brier, evidence.replaced_brier
        entry.flips = evidence.flips
    return entry
