"""`calmon feed`"""

import time

import click

from monitor.cli.options import KAFKA, TOPICS, with_settings
from monitor.kafka.admin.player import Cue, Player
from monitor.kafka.admin.transfer import create_inputs
from monitor.kafka.cluster.clients import connect
from monitor.settings import Settings
from simulation import story


@click.command()
@click.option("--seconds", default=600.0, show_default=True, help="How long the playing takes.")
@with_settings(*KAFKA, *TOPICS[:2])
def command(settings: Settings, seconds: float) -> None:
    """Play the demo's simulated story into a cluster. It makes dashboards and alerts move: not for production."""
    create_inputs(settings, connect(settings))
    click.echo(story.INTRODUCTION)
    player, began = Player(settings), time.monotonic()
    for day, records in enumerate(story.story(settings, int(time.time() * 1000))):
        player.play(Cue(*record) for record in records)
        time.sleep(max(0.0, began + seconds * story.share_of_time(day) - time.monotonic()))
    click.echo(f"Played {story.DAYS} days in {player.sent:,} records.")
