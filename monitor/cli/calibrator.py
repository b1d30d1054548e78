"""`calmon calibrator`: read a pool's audit log, and give orders about what it serves."""

import getpass
import time
from difflib import get_close_matches
from pathlib import Path

import click

from monitor.calibration.audit_log import PoolListing, listing, version_of
from monitor.calibration.orders import Order, order
from monitor.calibration.registry import Event
from monitor.calibration.table import Curve, load_calibrator, save_calibrator
from monitor.cli.options import KAFKA, with_settings
from monitor.cli.printing import json_option, plain, print_json, print_table
from monitor.errors import CalmonError
from monitor.kafka.admin.registry import publish_event, read_registry
from monitor.kafka.cluster.clients import connect
from monitor.kafka.cluster.topics import create_missing, names
from monitor.kafka.runtime.published import read_report
from monitor.report.document import Promotion
from monitor.settings import Settings

_SHOWN_RAW = (0, 0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)
_pool = click.argument("pool")
_version = click.argument("version", type=click.IntRange(0), required=False)
_by = click.option("--by", metavar="NAME", help="Who to record in the audit log.  [default: your login name]")


@click.group("calibrator")
def command() -> None:
    """Inspect and control what each pool serves. A stream without a pool is its own pool."""


@command.command("list")
@click.argument("pool", required=False)
@json_option
@with_settings(*KAFKA)
def list_versions(settings: Settings, pool: str | None, as_json: bool) -> None:
    """A pool's audit log, or what every pool serves."""
    registry = read_registry(settings, pool)
    if pool is not None:
        _check_in_use(settings, pool)
    pools = [listing(name, registry.log(name)) for name in (sorted(registry.pools) if pool is None else [pool])]
    if as_json:
        print_json(pools if pool is None else pools[0])
        return
    if pool is not None:
        _print_history(pools[0].history, pools[0].version)
    for found in pools:
        _print_standing(found)
    if not pools:
        click.echo("No pool has a calibrator yet: all serve raw probabilities (version 0).")


@command.command()
@_pool
@_version
@click.option("--save", type=Path, metavar="FILE", help="Write the table for `import` or monitor.load_calibrator.")
@json_option
@with_settings(*KAFKA)
def show(settings: Settings, pool: str, version: int | None, save: Path | None, as_json: bool) -> None:
    """One version's table and evidence. By default, the one being served."""
    log = read_registry(settings, pool).log(pool)
    _check_in_use(settings, pool)
    shown, table = version_of(pool, log, log.version if version is None else version)
    if save:
        save_calibrator(table, save)
    if as_json:
        print_json(shown)
        return
    _print_history(shown.history, log.version)
    headings = ("raw", "calibrated")
    print_table(headings, [(f"{raw:.2f}", f"{table(float(raw)):.4f}") for raw in _SHOWN_RAW], numeric=headings)
    _print_standing(listing(pool, log))


@command.command("import")
@_pool
@click.argument("file", type=Path)
@click.option("--promote", is_flag=True, help="Serve it at once, and pin it.")
@_by
@json_option
@with_settings(*KAFKA)
def import_table(settings: Settings, pool: str, file: Path, promote: bool, by: str | None, as_json: bool) -> None:
    """Add {"raw": [...], "calibrated": [...]} as a new version. It is linear between its points."""
    table = load_calibrator(file)
    if create_missing(connect(settings), settings, names(settings).calibrators):
        click.echo(f"No worker has run with --name {settings.name} yet: the table waits for the first.", err=True)
    curve = Curve.of_points(table.raw, table.calibrated)
    event = Event("import", int(time.time() * 1000), by or _login(), serve=promote, method="imported", curve=curve)
    _publish(settings, pool, event, as_json)
    _check_in_use(settings, pool)


def _order_command(action: Order, help_text: str) -> click.Command:
    @command.command(action, help=help_text)
    @_pool
    @_by
    @json_option
    @with_settings(*KAFKA)
    def give(settings: Settings, pool: str, by: str | None, as_json: bool, version: int | None = None) -> None:
        log = read_registry(settings, pool).log(pool)
        try:
            _publish(settings, pool, order(log, action, version, by or _login(), int(time.time() * 1000)), as_json)
        finally:  # the order does not wait for the report, and a refused one is often a mistyped name
            _check_in_use(settings, pool)

    return give


_version(_order_command("promote", "Serve a version, by default the newest. This is how a proposal is approved."))
_version(_order_command("rollback", "Serve an earlier version, and pin it. By default, the one served before."))
_version(_order_command("pin", "Keep automatic refits from replacing a version. By default, the one being served."))
_order_command("unpin", "Resume automatic refits. The pinned version is served until one beats it.")


def _publish(settings: Settings, pool: str, event: Event, as_json: bool) -> None:
    log = publish_event(settings, pool, event)
    version = next(number for number, _, stored in log.events() if stored == event)
    shown, _ = version_of(pool, log, version)
    if as_json:
        print_json(shown)
        return
    if event.action == "import":
        advice = "" if event.serve else " `calmon calibrator promote` serves it."
        click.echo(f"Imported as version {version}.{advice}")
    _print_standing(listing(pool, log))


def _check_in_use(settings: Settings, pool: str) -> None:
    """A mistyped name would otherwise look like success. It is no error: a table may come before its stream."""
    try:
        streams = read_report(settings).streams
    except CalmonError:  # no worker has run yet
        return
    pools = {stream.calibrator.pool for stream in streams.values()}
    if pools and pool not in pools:
        meant = [streams[pool].calibrator.pool] if pool in streams else get_close_matches(pool, pools, 1)
        click.echo(f"No stream is in pool {pool!r}." + (f" Did you mean {meant[0]!r}?" if meant else ""), err=True)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "operator"


def _print_standing(pool: PoolListing) -> None:
    served = f"version {pool.version}" if pool.version else "raw probabilities (version 0)"
    pinned = ", pinned until `calmon calibrator unpin`" if pool.pinned else ""
    waiting = f"; version {pool.newest} has not been promoted" if pool.awaiting_approval else ""
    click.echo(f"Pool {plain(pool.pool)} serves {served}{pinned}{waiting}.")


def _print_history(history: list[Promotion], served: int) -> None:
    numeric = ("held-out pairs", "Brier", "raw Brier")
    rows = [
        (
            f"{entry.version}{' *' if entry.version == served else ''}",
            f"{entry.at:%Y-%m-%d %H:%M}",
            entry.action,
            plain(entry.method),
            plain(entry.by) + ("" if entry.promoted_by else " (not served)"),
            f"{entry.data_start:%Y-%m-%d} to {entry.data_end:%Y-%m-%d}" if entry.data_start else "",
            f"{entry.held_out_pairs:,}" if entry.held_out_pairs else "",
            *("" if brier is None else f"{brier:.4f}" for brier in (entry.held_out_brier, entry.held_out_raw_brier)),
            ", ".join(f"{count:,} at {threshold}" for threshold, count in entry.flips.items()),
        )
        for entry in history
    ]
    if rows:
        print_table(("version", "time (UTC)", "action", "method", "by", "fitted on", *numeric, "flips"), rows, numeric)
