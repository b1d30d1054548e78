import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.instants import to_datetime
from monitor.settings import DAY_MS
from monitor.web.page import render_file, render_page
from monitor.web.page.axes import time_axis, value_axis
from simulation.histories import from_events
from tests.reports import incident, report_of
from tests.web.pasts import NEW_YEAR, calm, reported

ROWS = st.tuples(
    st.integers(-150, 150), st.sampled_from([0.0, 1e-9, 0.001, 0.5, 0.9, 1.0]) | st.floats(0, 1), st.booleans()
)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60)
@given(
    st.lists(ROWS, min_size=1, max_size=30),
    st.sampled_from([1, 500]),
    st.sampled_from([1000, 3_600_000, DAY_MS, 30 * DAY_MS]),
    st.lists(st.integers(-200, 200), min_size=3, max_size=3, unique=True).map(sorted),
)
def test_any_history_is_drawn_with_finite_numbers(rows, copies, step_ms, steps):
    at, p, y = np.repeat(np.array(rows, float), copies, axis=0).T
    history = from_events(at, p, y, step_ms=step_ms)
    start, onset, end = (to_datetime(step * step_ms) for step in steps)
    stream = reported(history, min(steps[2], int(at.max())), incidents=[incident(onset=onset)])
    report = report_of({"s": stream}, step_seconds=step_ms / 1000)
    for html in (
        render_file(report, lambda _: [history]),
        render_page(report, lambda _: [history], start=start, end=end),
    ):
        assert "Reliability" in html
        assert not re.search(r'\b(nan|inf|None)\b|width="-', html.partition("<body>")[2])


def test_a_stray_row_from_1970_does_not_squeeze_the_timeline():
    stream, history = calm(np.r_[0, NEW_YEAR : NEW_YEAR + 700], per_step=20)
    html = render_page(report_of({"s": stream}), lambda _: [history])
    assert "30 days to a point" in html


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=5))
def test_a_value_axis_holds_its_values_between_a_few_distinct_labels(values):
    axis = value_axis(values)
    slack = (axis.high - axis.low) * 1e-9
    assert axis.low - slack <= min(values) <= max(values) <= axis.high + slack
    assert 2 <= len({text for _, text in axis.ticks}) == len(axis.ticks) <= 6


@pytest.mark.parametrize(
    ("days", "labels"),
    [
        (1, ["1 Jan", "06:00", "12:00", "18:00"]),
        (10, ["1 Jan", "3 Jan", "5 Jan", "7 Jan", "9 Jan"]),
        (365, ["1970", "Mar", "May", "Jul", "Sep", "Nov"]),
        (36_500, ["1980", "2000", "2020", "2040", "2060"]),
    ],
)
def test_time_is_labelled_at_round_instants(days, labels):
    assert [text for _, text in time_axis(0, days * DAY_MS).ticks] == labels


@pytest.mark.parametrize(
    ("ended_by", "words"),
    [
        ("recovery", "recovered"),
        ("accept", "accepted"),
        ("rebuild", "closed by a rebuild"),
        ("delete", "closed when the stream was deleted"),
        ("rename", "closed when the stream was renamed"),
    ],
)
def test_an_incident_says_how_it_ended(ended_by, words):
    stream, history = calm(np.arange(NEW_YEAR, NEW_YEAR + 10))
    stream.incidents = [incident(cleared_at=to_datetime((NEW_YEAR + 200) * DAY_MS), ended_by=ended_by)]
    assert f"2024-07-19, {words}</td>" in render_page(report_of({"s": stream}), lambda _: [history])
