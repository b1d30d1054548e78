"""The report as `audit`, `status` and `demo` print it."""

from click import echo, style

from monitor.cli.printing import plain, print_table, print_wrapped
from monitor.report.document import Incident, Report, StreamReport, Summary
from monitor.report.notices import Notice
from monitor.report.wording import count_standings, label, moment, notable_counts, number, plural, standing, worst_first

# What fits on a screen or two. `--json` has the rest.
MOST_VERDICTS = 8
MOST_ROWS = 25
MOST_INCIDENTS = 3
MOST_EXAMPLES = 5
INDENT = "  "
COLOURS = {"drifting": "red", "stale": "yellow", "warning": "yellow", "warming_up": "cyan", "ok": "green"}
SCORE_HEADINGS = ("pairs", "Brier", "calibrated", "slope", "intercept")


def print_report(report: Report) -> None:
    streams = worst_first(report)
    for name, stream in streams[:MOST_VERDICTS]:
        _print_stream(name, stream, report.warnings)
    if len(streams) == 1:
        _print_periods(streams[0][1])
    elif streams:
        rows = [(plain(name), _standing(stream), *_scores(stream.overall)) for name, stream in streams[:MOST_ROWS]]
        print_table(("stream (overall)", "state", *SCORE_HEADINGS), rows, SCORE_HEADINGS)
        echo()
        standings = _listed({label(name): count for name, count in count_standings(report).items()})
        cut = f" The worst {MOST_ROWS} are shown; --json has them all." if len(streams) > MOST_ROWS else ""
        print_wrapped(f"{plural(len(streams), 'stream')}: {standings}.{cut}")
    else:
        echo("No forecasts yet.")
    print_wrapped(f"Records: {_listed(notable_counts(report.counts))}.")
    if report.counts.rejected:
        print_wrapped(f"Rejected: {_listed(report.counts.rejected)}.")
    for example in report.rejected_examples[:MOST_EXAMPLES]:
        print_wrapped(style(plain(f"{example.origin}: {example.reason}: {example.text}"), dim=True), INDENT)
    for notice in report.warnings:
        print_wrapped(_warning(notice))


def _print_stream(name: str, stream: StreamReport, common_warnings: list[Notice]) -> None:
    """The verdict, and what else there is to say that it does not."""
    echo(f"{style(plain(name), bold=True)} {_standing(stream)}")
    lines = [plain(stream.verdict)]
    if stream.needs and stream.needs.rstrip(".") not in stream.verdict:
        lines.append(style("Needs: ", "cyan") + plain(stream.needs))
    if earlier := stream.incidents[:-MOST_INCIDENTS]:
        lines.append(style(plural(len(earlier), "earlier incident"), dim=True))
    lines += map(_incident, stream.incidents[-MOST_INCIDENTS:])
    if (opened := stream.open_incident) and opened.advice and opened.advice not in stream.verdict:
        lines.append(style("What to do: ", bold=True) + plain(opened.advice))
    unsaid = [notice for notice in stream.warnings if notice.message not in stream.verdict]
    lines += [_warning(notice) for notice in unsaid if notice not in common_warnings]
    for line in lines:
        print_wrapped(line, INDENT)
    echo()


def _print_periods(stream: StreamReport) -> None:
    overall = stream.overall
    rows = [
        (name, moment(max(summary.start, overall.start)), *_scores(summary))
        for name, summary in (("window", stream.window), ("baseline", stream.baseline))
        if 0 < summary.n < overall.n and summary.start and overall.start
    ]
    rows.append(("overall", moment(overall.start), *_scores(overall)))
    print_table(("period", "from", *SCORE_HEADINGS), rows, SCORE_HEADINGS)
    echo()


def _listed(counts: dict[str, int]) -> str:
    return plain(", ".join(f"{count:,} {name}" for name, count in counts.items()))


def _warning(notice: Notice) -> str:
    return style("Warning: ", "yellow") + plain(notice.message)


def _standing(stream: StreamReport) -> str:
    return style(label(standing(stream)), COLOURS[standing(stream)], bold=stream.state == "drifting")


def _incident(incident: Incident) -> str:
    ending = "accepted" if incident.ended_by == "accept" else "cleared"
    end = f"{ending} {moment(incident.cleared_at)}" if incident.cleared_at else "still open"
    return style(
        f"Incident {incident.number}: {label(incident.kind)} by {incident.size_points:.1f} points from "
        f"{moment(incident.onset)}, found {moment(incident.paged_at)}, {end}. Cause: {label(incident.cause)}.",
        dim=incident.cleared_at is not None,
    )


def _scores(summary: Summary) -> tuple[str, ...]:
    briers = number(summary.brier, 4), number(summary.calibrated_brier, 4)
    return number(summary.n), *briers, number(summary.slope, 2), number(summary.intercept, 2)
