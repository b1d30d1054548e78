"""When glibc gives freed memory back: not between batches, which would fault it in again, but after each burst."""

import ctypes
import platform
import time

from monitor.report.vitals import Vitals

_LULL_SECONDS = 1
_LONGEST_SECONDS = 60
_LULL_RECORDS = 50  # heartbeats alone stay below this
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class MemoryTrimmer:
    def __init__(self) -> None:
        self._glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
        if self._glibc:
            self._glibc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
            self._glibc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        self._looked_at = self._trimmed_at = time.monotonic()
        self._work = 0
        self._was_busy = True

    def tend(self, loops: list[Vitals]) -> None:
        now = time.monotonic()
        if not self._glibc or now - self._looked_at < _LULL_SECONDS:
            return
        work = sum(vitals.records + vitals.commits for vitals in loops)
        is_busy = work - self._work > _LULL_RECORDS or any(vitals.restoring for vitals in loops)
        if (self._was_busy and not is_busy) or now - self._trimmed_at > _LONGEST_SECONDS:
            self._glibc.malloc_trim(0)
            self._trimmed_at = now
        self._looked_at = now
        self._work = work
        self._was_busy = is_busy
