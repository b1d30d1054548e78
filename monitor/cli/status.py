"""`calmon status`"""

import time

import click
import msgspec

from monitor.cli.options import KAFKA, with_settings
from monitor.cli.terminal import print_report
from monitor.kafka.runtime.published import read_report
from monitor.report.vitals import STUCK_AFTER_SECONDS
from monitor.report.wording import moment
from monitor.settings import Settings


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
@with_settings(*KAFKA)
def command(settings: Settings, as_json: bool) -> None:
    """Show the live report."""
    report = read_report(settings)
    if as_json:
        click.echo(msgspec.json.encode(report))
    else:
        print_report(report)
    if report.generated_at and time.time() - report.generated_at.timestamp() > STUCK_AFTER_SECONDS:
        last = moment(report.generated_at)
        click.echo(f"Out of date: the judge last reported at {last}. Is a worker running?", err=True)
