"""`calmon run`"""

import logging
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from monitor.cli.options import WORKER, with_settings
from monitor.kafka.admin.inputs import check_decoding
from monitor.kafka.worker import Worker
from monitor.logs import configure_logging
from monitor.settings import Settings

log = logging.getLogger(__name__)


@contextmanager
def serving(settings: Settings) -> Iterator[tuple[Worker, str]]:
    """A worker that has not started yet, and the address of its page. SIGTERM and Ctrl-C ask it to stop."""
    check_decoding(settings)
    with closing(Worker(settings)) as worker:
        from monitor.web.server import serve  # after the fork: the live process has no use for it

        with closing(serve(worker, settings)) as server:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: worker.stopping.set())
            yield worker, server.url


@click.command()
@with_settings(*WORKER, "listen")
def command(settings: Settings) -> None:
    """Run a worker. Start more with the same name to scale."""
    configure_logging(settings)
    with serving(settings) as (worker, url):
        worker.start()
        if not worker.stopping.is_set():
            log.info("worker %s is running, with its page at %s", settings.name, url)
        while not worker.stopping.is_set():
            worker.supervise(0.5)
    log.info("worker %s has stopped", settings.name)
