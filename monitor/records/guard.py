"""The last defence against a record that makes calmon's own code fail: find it, and go on without it."""

import logging
from collections.abc import Callable
from typing import TypeVar

from monitor.errors import CalmonError

Part = TypeVar("Part")

log = logging.getLogger(__name__)


def guarded(
    size: int, work: Callable[[slice], Part], refused: Callable[[slice], Part], merge: Callable[[list[Part]], Part]
) -> Part:
    """`work` on all of a batch's rows. If that fails, on halves of it, down to the single rows that get `refused`."""
    parts: list[Part] = []
    failures: list[Exception] = []
    pending = [slice(0, size)]
    while pending:
        rows = pending.pop()
        try:
            parts.append(work(rows))
        except (CalmonError, MemoryError):  # these say nothing about a record
            raise
        except Exception as error:
            if rows.stop - rows.start > 1:
                middle = (rows.start + rows.stop) // 2
                pending += [slice(middle, rows.stop), slice(rows.start, middle)]
            else:
                parts.append(refused(rows))
                failures.append(error)
    if failures:
        log.error("%d of %d records are rejected as internal_error", len(failures), size, exc_info=failures[0])
    return parts[0] if len(parts) == 1 else merge(parts)
