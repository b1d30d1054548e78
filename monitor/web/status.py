"""What a worker knows about itself and its group, as the HTTP endpoints need it."""

from typing import Protocol

from monitor.report.document import Report
from monitor.report.vitals import Vitals
from monitor.sums.series import Series


class Worker(Protocol):
    def report(self) -> Report:
        """The judge's latest report. It is the same on every worker."""

    def history(self, stream: str) -> Series | None:
        """A stream's `cells` and `steps` tables."""

    def has_report(self) -> bool:
        """Whether the published reports have been read to their end."""

    def vitals(self) -> dict[str, Vitals]:
        """This worker's loops, by stage."""
