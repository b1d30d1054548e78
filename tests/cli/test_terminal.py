import pytest

from monitor.cli.terminal import print_report
from monitor.report.document import Counts, RejectedExample, Summary
from monitor.report.notices import Notice
from tests.reports import incident, report_of, stream_report


@pytest.fixture
def printed(capsys):
    def run(report):
        print_report(report)
        return capsys.readouterr().out

    return run


def test_a_drifting_stream_shows_its_verdict_cause_advice_and_scores(printed):
    stream = stream_report(
        state="drifting",
        verdict="Overconfident since May.",
        incidents=[incident(cause="prompt_edit", advice="Roll the prompt back.")],
        warnings=[Notice("low_coverage", "Few outcomes arrive.")],
        overall=Summary(n=8886, brier=0.214654, slope=0.863),
    )
    text = " ".join(printed(report_of({"nba": stream})).split())
    for part in ("Overconfident since May.", "2024-05-01", "prompt edit", "Roll the prompt back.", "Few outcomes"):
        assert part in text
    assert "8,886 0.2147 – 0.86 –" in text


def test_users_text_is_neither_markup_nor_escape_codes(printed):
    odd = "[/b]:smile:\x1b[2J\x9b\r\u202e"
    stream = stream_report(
        verdict=odd, needs=odd + "!", incidents=[incident(advice=odd + "?")], warnings=[Notice("one_class", odd + ".")]
    )
    counts, examples = Counts(rejected={odd: 1}), [RejectedExample(odd, odd, odd)]
    text = printed(report_of({odd: stream, "other": stream}, counts=counts, rejected_examples=examples))
    assert r"[/b]:smile:\x1b[2J\x9b\r\u202e" in text
    assert text.replace("\n", "").isprintable()


def test_a_thousand_streams_print_the_worst_first_on_a_few_screens(printed):
    streams = {f"stream-{i}": stream_report() for i in range(998)}
    streams["small"] = stream_report(state="drifting", incidents=[incident(size_points=3.0)])
    streams["the-largest"] = stream_report(state="drifting", incidents=[incident(size_points=9.0)])
    text = printed(report_of(streams))
    assert text.startswith("the-largest drifting")
    assert "1,000 streams: 2 drifting, 998 ok." in text
    assert len(text.splitlines()) < 70


def test_sentences_are_wrapped_only_on_a_terminal(printed, monkeypatch):
    report = report_of({"nba": stream_report(verdict=" ".join(["word"] * 100))})
    assert "  " + " ".join(["word"] * 100) in printed(report).splitlines()
    monkeypatch.setenv("COLUMNS", "60")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    wrapped = [line for line in printed(report).splitlines() if "word" in line]
    assert len(wrapped) == 10 and all(line.startswith("  word") and len(line) <= 60 for line in wrapped)


def test_columns_line_up_after_wide_characters(printed):
    lines = printed(report_of({"東京": stream_report(), "rome": stream_report()})).splitlines()
    assert lines[-5].replace("rome", "東京") == lines[-4]


def test_rejected_rows_are_counted_with_examples(printed):
    counts = Counts(predictions=3, rejected={"bad_outcome": 3})
    text = printed(report_of({}, counts=counts, rejected_examples=[RejectedExample("bad_outcome", "a.csv:7", "0.5")]))
    assert "No forecasts yet." in text
    assert "Rejected: 3 bad_outcome." in text
    assert "a.csv:7: bad_outcome: 0.5" in text
