"""`calmon accept`"""

import click

from monitor.cli.options import KAFKA, with_settings
from monitor.cli.stream import find_stream
from monitor.join.batches import Order
from monitor.kafka.admin.orders import report_shows, send_order
from monitor.kafka.runtime.published import read_report
from monitor.settings import Settings


@click.command()
@click.argument("stream")
@with_settings(*KAFKA)
def command(settings: Settings, stream: str) -> None:
    """Take a stream's present behaviour as its new baseline. This ends its incident."""
    found = find_stream(read_report(settings), stream)
    send_order(settings, Order("accept", stream))
    if found.open_incident is None:
        click.echo("Sent. No incident was open; the baseline moves as soon as a worker reads this.")
    elif report_shows(settings, lambda report: stream in report.streams and not report.streams[stream].open_incident):
        click.echo("Accepted. The incident has ended.")
    else:
        click.echo("Sent. The incident ends as soon as a worker reads this; none has yet.")
