"""The report as `audit`, `status` and `demo` print it."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from monitor.report.document import Report, StreamReport
from monitor.report.drift import Incident
from monitor.report.notices import Notice
from monitor.report.scores import Summary
from monitor.report.wording import count_standings, label, moment, notable_counts, number, plural, standing, worst_first

# What fits on a screen or two. `--json` has the rest.
MOST_VERDICTS = 8
MOST_ROWS = 25
MOST_INCIDENTS = 3
MOST_EXAMPLES = 5
UNWRAPPED = 10_000  # columns: in a pipe or a log, each sentence stays on one line
STYLES = {"drifting": "bold red", "stale": "yellow", "warning": "yellow", "warming_up": "cyan", "ok": "green"}
SCORE_HEADINGS = ("pairs", "Brier", "calibrated", "slope", "intercept")


def print_report(report: Report) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = UNWRAPPED
    streams = worst_first(report)
    for name, stream in streams[:MOST_VERDICTS]:
        _print_stream(console, name, stream, report.warnings)
    if len(streams) == 1:
        console.print(_periods_table(streams[0][1]), "")
    elif streams:
        console.print(_streams_table(streams[:MOST_ROWS]), "")
        standings = ", ".join(f"{count:,} {label(name)}" for name, count in count_standings(report).items())
        cut = f" The worst {MOST_ROWS} are shown; --json has them all." if len(streams) > MOST_ROWS else ""
        console.print(f"{plural(len(streams), 'stream')}: {standings}.{cut}")
    else:
        console.print("No forecasts yet.")
    console.print("Records: " + ", ".join(f"{n:,} {name}" for name, n in notable_counts(report.counts).items()) + ".")
    _print_rejected(console, report)
    _print_warnings(console, report.warnings, indent=0)


def plain(text: str, style: str = "") -> Text:
    """Users' text, with escape codes, line breaks and other invisible characters spelt out."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text), style)


def _print_stream(console: Console, name: str, stream: StreamReport, common_warnings: list[Notice]) -> None:
    console.print(plain(name, "bold"), _standing(stream))
    _print_indented(console, plain(stream.verdict))
    if stream.needs and stream.needs.rstrip(".") not in stream.verdict:
        _print_indented(console, Text.assemble(("Needs: ", "cyan"), plain(stream.needs)))
    if earlier := stream.incidents[:-MOST_INCIDENTS]:
        _print_indented(console, Text(plural(len(earlier), "earlier incident"), "dim"))
    for incident in stream.incidents[-MOST_INCIDENTS:]:
        _print_indented(console, _incident(incident))
    if (opened := stream.open_incident) and opened.advice and opened.advice not in stream.verdict:
        _print_indented(console, Text.assemble(("What to do: ", "bold"), plain(opened.advice)))
    unsaid = [notice for notice in stream.warnings if notice.message not in stream.verdict]
    _print_warnings(console, [notice for notice in unsaid if notice not in common_warnings])
    console.print()


def _print_indented(console: Console, text: Text, indent: int = 2) -> None:
    console.print(Padding.indent(text, indent))


def _print_warnings(console: Console, warnings: list[Notice], indent: int = 2) -> None:
    for notice in warnings:
        _print_indented(console, Text.assemble(("Warning: ", "yellow"), plain(notice.message)), indent)


def _print_rejected(console: Console, report: Report) -> None:
    if rejected := report.counts.rejected:
        console.print(plain("Rejected: " + ", ".join(f"{n:,} {reason}" for reason, n in rejected.items()) + "."))
    for example in report.rejected_examples[:MOST_EXAMPLES]:
        _print_indented(console, plain(f"{example.origin}: {example.reason}: {example.text}", "dim"))


def _standing(stream: StreamReport) -> Text:
    return Text(label(standing(stream)), STYLES[standing(stream)])


def _incident(incident: Incident) -> Text:
    ending = "accepted" if incident.ended_by == "accept" else "cleared"
    end = f"{ending} {moment(incident.cleared_at)}" if incident.cleared_at else "still open"
    return Text(
        f"Incident {incident.number}: {label(incident.kind)} by {incident.size_points:.1f} points from "
        f"{moment(incident.onset)}, found {moment(incident.paged_at)}, {end}. Cause: {label(incident.cause)}.",
        "dim" if incident.cleared_at else "",
    )


def _table(*first: Column | str) -> Table:
    scores = (Column(heading, justify="right", no_wrap=True) for heading in SCORE_HEADINGS)
    return Table(*first, *scores, box=None, pad_edge=False, collapse_padding=True)


def _scores(summary: Summary) -> tuple[str, ...]:
    return (
        number(summary.n),
        number(summary.brier, 4),
        number(summary.calibrated_brier, 4),
        number(summary.slope, 2),
        number(summary.intercept, 2),
    )


def _periods_table(stream: StreamReport) -> Table:
    table = _table("period", Column("from", overflow="fold"))
    overall = stream.overall
    for name, summary in (("window", stream.window), ("baseline", stream.baseline)):
        if 0 < summary.n < overall.n and summary.start and overall.start:
            table.add_row(name, moment(max(summary.start, overall.start)), *_scores(summary))
    table.add_row("overall", moment(overall.start), *_scores(overall))
    return table


def _streams_table(streams: list[tuple[str, StreamReport]]) -> Table:
    table = _table(Column("stream (overall)", overflow="fold"), Column("state", no_wrap=True))
    for name, stream in streams:
        table.add_row(plain(name), _standing(stream), *_scores(stream.overall))
    return table
