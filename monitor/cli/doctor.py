"""`calmon doctor`"""

from collections import Counter
from itertools import groupby
from operator import itemgetter

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.kafka.admin.doctor import examine
from monitor.kafka.admin.doctor.findings import Level, acl_commands
from monitor.kafka.admin.inputs import check_decoding
from monitor.kafka.cluster.acls import ROLES, Role
from monitor.report.wording import plural
from monitor.settings import Settings

_COLOURS = {"ok": "green", "note": None, "warning": "yellow", "problem": "red"}


@click.command()
@click.option("--acls", "role", type=click.Choice(list(ROLES)), help="Only print the ACLs that this role needs.")
@with_settings(*KAFKA, *TOPICS, "no_output")
def command(settings: Settings, role: Role | None) -> None:
    """Check the cluster and real records against the settings.

    Give it a worker's settings and credentials. It changes nothing, and exits with 1 if it finds a problem.
    """
    if role:
        click.echo("\n".join((f"# For {ROLES[role]}", *acl_commands(settings, role))))
        return
    check_decoding(settings)
    levels = Counter[Level]()
    for title, findings in groupby(examine(settings), itemgetter(0)):
        click.secho(title, bold=True)
        for _, finding in findings:
            levels[finding.level] += 1
            click.echo(f"  {click.style(finding.level.ljust(8), _COLOURS[finding.level])} {finding.text}")
            for line in filter(None, (finding.mend, *finding.commands)):
                click.echo(f"{'':11}{line}")
    click.echo(f"\n{plural(levels['problem'], 'problem')}, {plural(levels['warning'], 'warning')}.")
    if levels["problem"]:
        click.get_current_context().exit(1)
