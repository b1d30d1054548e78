"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_LINE_SECONDS = 10


@contextmanager
def showing_progress(first_words: str = "Connecting") -> Iterator[Callable[..., None]]:
    """Gives `show(what, done, in_all, words="")`. Any `words` are shown in place of `what` and its percentage."""
    console = Console(stderr=True, highlight=False)
    told_at: dict[tuple[str, bool], float] = {}

    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task(first_words, total=None)

        def show(what: str, done: int, in_all: int, words: str = "") -> None:
            phase = what, done == in_all  # the start and the end of each get a line at once
            if console.is_terminal:
                bars.update(bar, description=words or what, completed=done, total=in_all or None)
            elif time.monotonic() - told_at.get(phase, -math.inf) > _LINE_SECONDS:
                told_at[phase] = time.monotonic()
                console.out(words or f"{what}: {done / max(in_all, 1):.0%}")

        yield show
