"""Giving memory back. glibc keeps what a burst has freed, so a worker would stay as large as its largest backlog."""

import ctypes
import time
from collections.abc import Iterable

from monitor.report.vitals import Vitals

_LULL_SECONDS, _LONGEST_SECONDS = 1, 60
_LULL_RECORDS = 50  # heartbeats alone stay below this


class MemoryTrimmer:
    """Trims after a burst, and once a minute otherwise: sooner, the next batch would only fault the pages in again."""

    def __init__(self) -> None:
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)  # other allocators return memory unasked
        self._looked_at = self._trimmed_at = time.monotonic()
        self._work, self._was_busy = 0, True

    def tend(self, loops: Iterable[Vitals]) -> None:
        now = time.monotonic()
        if now - self._looked_at < _LULL_SECONDS:
            return
        loops = list(loops)
        work = sum(vitals.records + vitals.commits for vitals in loops)
        is_busy = work - self._work > _LULL_RECORDS or any(vitals.restoring for vitals in loops)
        if (self._was_busy and not is_busy) or now - self._trimmed_at > _LONGEST_SECONDS:
            self._trim(0)
            self._trimmed_at = now
        self._looked_at, self._work, self._was_busy = now, work, is_busy
