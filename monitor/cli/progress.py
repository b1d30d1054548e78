"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bars

from monitor.kafka.admin.state.manifest import Progress

_LINE_SECONDS = 10


@contextmanager
def showing_progress() -> Iterator[Progress]:
    console = Console(stderr=True, highlight=False)
    told_at: dict[str, float] = {}

    with Bars(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task("Connecting", total=None)

        def show(what: str, done: int, in_all: int) -> None:
            if console.is_terminal:
                bars.update(bar, description=what, completed=done, total=in_all)
            elif what not in told_at or time.monotonic() - told_at[what] > _LINE_SECONDS:
                told_at[what] = time.monotonic()
                console.print(f"{what}: {done / max(in_all, 1):.0%}")

        yield show
