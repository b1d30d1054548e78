"""`calmon accept`"""

import time
from contextlib import closing

import click

from monitor.cli.options import KAFKA, with_settings
from monitor.errors import UsageError
from monitor.kafka import clients
from monitor.kafka.board import Board, read_report
from monitor.kafka.tail import Tail
from monitor.kafka.topics import names
from monitor.report.wording import plural
from monitor.settings import Settings
from monitor.stages.parcels import Tally
from monitor.storage import wire

_WAIT_SECONDS = 20


@click.command()
@click.argument("stream")
@with_settings(*KAFKA)
def command(settings: Settings, stream: str) -> None:
    """Take a stream's present behaviour as its new baseline. This ends its incident."""
    streams = read_report(settings).streams
    if stream not in streams:
        raise UsageError(f"there is no stream {stream!r}; calmon status lists {plural(len(streams), 'stream')}")
    clients.send_now(settings, names(settings).sums, wire.pack(Tally(accept=stream)))
    if streams[stream].open_incident is None:
        click.echo("Sent. No incident was open; the baseline moves as soon as a worker reads this.")
    elif _incident_ends(settings, stream):
        click.echo("Accepted. The incident has ended.")
    else:
        click.echo("Sent. The incident ends as soon as a worker reads this; none has yet.")


def _incident_ends(settings: Settings, stream: str) -> bool:
    board, deadline = Board(settings), time.monotonic() + _WAIT_SECONDS
    with closing(Tail(settings, names(settings).reports)) as tail:
        while time.monotonic() < deadline:
            for message in tail.poll(0.5):
                board.take(message)
            if tail.has_reached_end and (found := board.report().streams.get(stream)) and not found.open_incident:
                return True
    return False
