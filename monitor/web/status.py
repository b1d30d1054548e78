"""What a worker knows about itself and its group, as the HTTP endpoints need it."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from monitor.report.document import Report
from monitor.report.vitals import Vitals
from monitor.sums.series import Series


class Worker(Protocol):
    def report(self) -> Report:
        """The judge's latest report. It is the same on every worker."""

    def histories(self, streams: Sequence[str]) -> Iterable[Series]:
        """Each stream's sums, in order. Raises a CalmonError if they cannot be read."""

    def has_report(self) -> bool:
        """Whether the published reports have been read to their end."""

    def vitals(self) -> dict[str, Vitals]:
        """This worker's loops, by stage."""
