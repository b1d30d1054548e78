"""The page: served by every worker, and written as one file by `audit --html`. It has no script and loads nothing."""

from datetime import UTC, datetime

from monitor.report.document import Report
from monitor.report.wording import worst_first
from monitor.sums.series import HistoriesOf
from monitor.web.page.markup import MOST_CALENDAR_PERIODS, render
from monitor.web.page.panel import Panel
from monitor.web.page.periods import report_for_period

__all__ = ["render_file", "render_page", "report_for_period"]

# Every stream is listed, but only the worst are drawn, so that time and size do not grow with their number.
DRAWN_WHEN_SERVED = 4
DRAWN_IN_A_FILE = 20
CALENDAR_PERIODS_IN_A_FILE = 240  # shared among its streams


def render_page(
    report: Report,
    histories_of: HistoriesOf,
    *,
    stream: str | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    follow: bool = False,
) -> str:
    """The served page: the chosen stream or else the worst ones, from `start` up to `end` if either is given.

    With `follow`, it reloads itself.
    """
    ranked = worst_first(report)
    names = [name for name, _ in ranked[:DRAWN_WHEN_SERVED]] if stream is None else [stream]
    panels = _panels(report, histories_of, [name for name in names if name in report.streams])
    for panel in panels:
        if start or end:
            panel.show_period(start, end)
        else:
            panel.show_usual()
    age_seconds = (datetime.now(UTC) - report.generated_at).total_seconds() if report.generated_at else None
    return render(
        report=report, ranked=ranked, panels=panels, served=True, chosen=stream, age_seconds=age_seconds, follow=follow
    )


def render_file(report: Report, histories_of: HistoriesOf, note: str = "") -> str:
    """The page as one self-contained file, with its periods drawn in advance. `note` says what the data are."""
    ranked = worst_first(report)
    panels = _panels(report, histories_of, [name for name, _ in ranked[:DRAWN_IN_A_FILE]])
    for panel in panels:
        panel.show_usual()
        panel.offer_others(min(MOST_CALENDAR_PERIODS, CALENDAR_PERIODS_IN_A_FILE // len(panels)))
    return render(report=report, ranked=ranked, panels=panels, note=note)


def _panels(report: Report, histories_of: HistoriesOf, names: list[str]) -> list[Panel]:
    return [Panel(report, name, history) for name, history in zip(names, histories_of(names), strict=True)]
