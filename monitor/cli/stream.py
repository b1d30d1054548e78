"""`calmon stream` and `calmon accept`: the list of streams, and orders about them."""

from typing import Any

import click
import msgspec

from monitor.cli.options import KAFKA, with_settings
from monitor.cli.printing import json_option, plain, print_table
from monitor.errors import UsageError
from monitor.join.batches import Order
from monitor.join.labels import OTHER
from monitor.join.names import matches
from monitor.kafka.runtime.orders import report_shows, send_order
from monitor.kafka.runtime.published import read_report
from monitor.records.rows import text_of
from monitor.report.document import Report, StreamReport
from monitor.report.wording import label, moment, number, plural
from monitor.settings import Settings

_NAMES_SHOWN = 5
_QUEUED = "Sent. It takes effect as soon as a worker reads it; none has yet."


@click.group("stream")
def command() -> None:
    """List, delete and rename the monitored streams."""


@command.command("list")
@click.argument("pattern", default="*")
@json_option
@with_settings(*KAFKA)
def list_streams(settings: Settings, pattern: str, as_json: bool) -> None:
    """The streams, or those that match a PATTERN such as 'test-*'."""
    rows: list[dict[str, Any]] = [
        {
            "stream": name,
            "state": stream.state,
            "pairs": stream.overall.n,
            "pending": stream.join.pending,
            "newest_forecast": stream.join.newest_forecast,
            "pool": stream.calibrator.pool,
        }
        for name, stream in _matching(read_report(settings), pattern).items()
    ]
    if as_json:
        click.echo(msgspec.json.encode(rows))
        return
    cells = [
        (plain(name), label(state), number(pairs), number(pending), moment(newest), plain(pool))
        for name, state, pairs, pending, newest, pool in map(dict.values, rows)
    ]
    print_table(("stream", "state", "pairs", "pending", "newest forecast", "pool"), cells, ("pairs", "pending"))


@command.command()
@click.argument("pattern")
@click.option("--yes", is_flag=True, help="Do not ask.")
@with_settings(*KAFKA)
def delete(settings: Settings, pattern: str, yes: bool) -> None:
    """Drop the sums, incidents and waiting forecasts of the streams that match a PATTERN such as 'test-*'.

    Calibrators are kept. A stream that goes on sending begins again.
    """
    report = read_report(settings)
    streams = _matching(report, pattern)
    is_full = any(notice.code == "too_many_streams" for notice in report.warnings)
    if not streams and not is_full:  # streams past the limit are not in the report, and take room in the join
        raise UsageError(f"no stream matches {pattern!r}; calmon stream list shows {len(report.streams):,}")
    largest = sorted(streams, key=lambda name: -streams[name].overall.n)
    shown = ", ".join(map(repr, largest[:_NAMES_SHOWN])) + (", …" if len(largest) > _NAMES_SHOWN else "")
    pairs = sum(stream.overall.n for stream in streams.values())
    click.echo(f"This deletes {plural(len(streams), 'monitored stream')} with {plural(pairs, 'pair')}. {shown}")
    if not yes:
        click.confirm("Go on?", abort=True)
    send_order(settings, Order("delete", pattern))

    def is_done(later: Report) -> bool:
        return not any(_still_holds(later, name, stream) for name, stream in streams.items())

    click.echo("Deleted." if streams and report_shows(settings, is_done) else _QUEUED)


@command.command()
@click.argument("old")
@click.argument("new")
@with_settings(*KAFKA)
def rename(settings: Settings, old: str, new: str) -> None:
    """Carry a stream's history, incidents and calibrator over to a NEW name.

    Any sums that NEW has already are added to them, and later forecasts that name OLD count for NEW.
    """
    _find_stream(read_report(settings), old)
    if (name := text_of(new)) in ("", old, OTHER):
        raise UsageError(f"{new!r} cannot be the new name of {old!r}")
    send_order(settings, Order("rename", old, name))
    is_done = report_shows(settings, lambda report: name in report.streams and old not in report.streams)
    click.echo("Renamed." if is_done else _QUEUED)


@click.command()
@click.argument("stream")
@with_settings(*KAFKA)
def accept(settings: Settings, stream: str) -> None:
    """Take a stream's present behaviour as its new baseline. This ends its incident."""
    found = _find_stream(read_report(settings), stream)
    send_order(settings, Order("accept", stream))
    if found.open_incident is None:
        click.echo("Sent. No incident was open; the baseline moves as soon as a worker reads this.")
    elif report_shows(settings, lambda report: stream in report.streams and not report.streams[stream].open_incident):
        click.echo("Accepted. The incident has ended.")
    else:
        click.echo("Sent. The incident ends as soon as a worker reads this; none has yet.")


def _find_stream(report: Report, name: str) -> StreamReport:
    if name not in report.streams:
        raise UsageError(f"there is no stream {name!r}; calmon stream list shows {len(report.streams):,}")
    return report.streams[name]


def _matching(report: Report, pattern: str) -> dict[str, StreamReport]:
    return {name: stream for name, stream in report.streams.items() if matches(pattern, name)}


def _still_holds(report: Report, name: str, before: StreamReport) -> bool:
    """A deleted stream that goes on sending is back at once, with less."""
    now = report.streams.get(name)
    return now is not None and now.overall.n + now.join.pending >= before.overall.n + before.join.pending
