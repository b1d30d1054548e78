import json
import time

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import monitor
from monitor.errors import UsageError
from monitor.files import spool
from monitor.settings import DAY_MS
from monitor.sums.bins import DECILE_OF_BIN, bin_of
from tests.files.samples import FORECASTS, OUTCOMES, ROWS, TIME, P, Y, ms, read, saved, table


def column(folder, name, cells, settings=None):
    rows = [list({P: 0.5, Y: 1, name: cell}.values()) for cell in cells]
    return read(saved(folder, table(rows, list({P: 0, Y: 0, name: 0}))), settings)


def times(folder, cells, settings=None):
    return [row[0] for row in column(folder, TIME, cells, settings)[0]]


def test_tenths_fall_in_their_deciles_in_every_format(tmp_path):
    frame = pandas.DataFrame({P: np.arange(11) / 10, Y: 1})
    frame.to_csv(tmp_path / "log.csv")
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    frame.astype({P: "float32"}).to_parquet(tmp_path / "log.parquet")
    for name in ("log.csv", "log.jsonl", "log.parquet"):
        p = np.array([row[1] for row in read(tmp_path / name)[0]])
        assert DECILE_OF_BIN[bin_of(p)].tolist() == [*range(10), 9]


def test_bad_values_are_rejected_by_reason(tmp_path):
    records = [{"run_id": i, P: p, Y: 1} for i, p in enumerate([0.5, "NaN", -0.15, 78, True, None, 0.6])]
    lines = "\n".join(map(json.dumps, [*records, {P: 0.5, Y: 1}]))
    assert [row[-1] for row in read(saved(tmp_path, lines))[0]] == [
        *("", "bad_probability", "probability_out_of_range", "probability_out_of_range"),
        *("bad_probability", "missing_probability", "", "missing_id"),
    ]


def test_outcomes_and_a_bad_one_counts_once(tmp_path):
    forecasts, outcomes = column(tmp_path, Y, ["1", "1.0", "True", "yes", "", "0.5"])
    assert [row[1:] for row in outcomes] == [(1, "")] * 4
    assert [row[-1] for row in forecasts] == [""] * 5 + ["bad_outcome"]


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
def test_one_instant_in_every_spelling_and_machine_zone(tmp_path, monkeypatch, zone):
    spellings = [
        *("2018-09-13T22:30:00Z", "2018-09-14T00:30:00+02:00", "2018-09-13 22:30", "2018-09-13 18:30:00 -0400"),
        *("1536877800", "1536877800000", "2018/9/13 22:30", "13.09.2018 22:30:00", "13/9/18 10:30 PM", "13/9/18 22:30"),
        *("Sep 13, 2018 10:30 pm", "13 September 2018 22:30", "Thu, 13 Sep 2018 22:30:00 GMT", "20180913T223000Z"),
    ]
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = times(tmp_path, [*spellings, "1920-09-26", "19200926"])
    time.tzset()
    assert found == [ms("2018-09-13T22:30")] * len(spellings) + [ms("1920-09-26")] * 2


def test_one_date_decides_the_order_of_the_whole_column(tmp_path):
    assert times(tmp_path, ["01-09-2018", "13-09-2018"]) == [ms("2018-09-01"), ms("2018-09-13")]
    assert times(tmp_path, ["01/09/2018", "01/13/2018"]) == [ms("2018-01-09"), ms("2018-01-13")]


def test_the_deciding_date_may_come_late_in_a_long_file(tmp_path):
    found = times(tmp_path, ["2018-08-01"] * 140_000 + ["01-09-2018"] * 3 + ["2018-09-02"] * 130_000 + ["13-09-2018"])
    assert len(found) == 270_004
    assert found[139_999:140_004] == [ms("2018-08-01"), *[ms("2018-09-01")] * 3, ms("2018-09-02")]


@pytest.mark.parametrize("dates", [["01-09-2018", "02-09-2018"], ["13/01/2018", "01/13/2018"]])
def test_an_order_in_doubt_is_never_guessed(tmp_path, dates):
    with pytest.raises(UsageError, match=r"which comes first.*time\.date_order=day_first"):
        times(tmp_path, dates)


def test_the_setting_decides_the_order(tmp_path):
    assert times(tmp_path, ["01-09-2018"], {"time.date_order": "month_first"}) == [ms("2018-01-09")]


def test_times_that_are_blank_unreadable_or_in_the_future_are_rejected(tmp_path):
    forecasts, _ = column(tmp_path, TIME, ["2018-09-01"] * 3 + ["", "31/02/2018", "2099-01-01"])
    assert [row[-1] for row in forecasts] == ["", "", "", "bad_time", "bad_time", "future_time"]


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        (P, [78, 1, 55], r"probability '78'.*probability\.scale=percent.*probability\.labels"),
        (P, ["HIGH", "LOW"], r"'HIGH'.*probability\.labels"),
        (Y, ["up", "down"], r"'up'.*outcome\.positive"),
        (TIME, [43344, 43345.5], "spreadsheet's day numbers"),
    ],
)
def test_values_that_need_a_setting_name_it(tmp_path, name, cells, message):
    with pytest.raises(UsageError, match=message):
        column(tmp_path, name, cells)


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        ([78, 1, "55%"], {"probability.scale": "percent"}, [0.78, 0.01, 0.55]),
        ([4, "1.0", "high"], {"probability.labels": {"4": 0.7, "1": 0.1, "HIGH": 0.8}}, [0.7, 0.1, 0.8]),
        (['{"Yes": -1.0, "No": -1.0}'], {}, [0.5]),
    ],
)
def test_confidence_shapes(tmp_path, cells, settings, expected):
    assert [row[1] for row in column(tmp_path, P, cells, settings)[0]] == expected


def test_unmapped_columns_are_listed_with_the_flags_to_add(tmp_path):
    with pytest.raises(UsageError) as refusal:
        read(saved(tmp_path, "A title\n\nscore,actual,DAY\n0.5,1,2018-09-01\n0.5,1,2018-09-02\n"))
    assert "Its columns are: score, actual, DAY." in str(refusal.value)
    for flag in ("--field probability=score", "--field outcome=actual", "--field time=DAY"):
        assert flag in str(refusal.value)


def test_the_flag_for_an_outcomes_file_leaves_the_other_file_alone(tmp_path):
    (tmp_path / "p.csv").write_text("run_id,predicted_probability\na,0.5\n")
    (tmp_path / "o.csv").write_text("request,outcome_at_horizon\na,1\n")
    with pytest.raises(UsageError, match="--field outcomes.id="):
        monitor.audit(tmp_path / "p.csv", tmp_path / "o.csv")


def test_a_mistyped_column_is_not_passed_over(tmp_path):
    with pytest.raises(UsageError, match="no column modle"):
        read(saved(tmp_path, table()), {"fields.stream": "modle"})


def test_nested_paths_joined_fields_and_constants(tmp_path):
    records = [{"set": "a", "n": 1, "day": "2018-09-01", "at": "10:00", "result": {"scores": [0.25]}, Y: True}]
    fields = {"id": "set+n", "time": "day+at", "probability": "result.scores.0", "stream": "@const:s"}
    pandas.DataFrame(records).to_parquet(tmp_path / "log.parquet")
    for log in (saved(tmp_path, json.dumps(records[0])), tmp_path / "log.parquet"):
        assert read(log, {"fields": fields})[0] == [(ms("2018-09-01T10:00"), 0.25, "s", "")]


def test_several_probability_columns_are_streams_with_one_outcome(tmp_path):
    forecasts, outcomes = read(saved(tmp_path, f"a,b,{Y}\n0.1,0.2,1\n"), {"fields.probability": "a,b"})
    assert (forecasts, len(outcomes)) == ([(0, 0.1, "a", ""), (0, 0.2, "b", "")], 1)


def test_where_keeps_rows_that_match_every_column(tmp_path):
    path = saved(tmp_path, table())
    assert read(path, where={"Stream": ["Vômä"], "run_id": ["a", "b"]}) == (FORECASTS[:1], OUTCOMES[:1])
    with pytest.raises(UsageError, match="no rows that match --where"):
        read(path, where={"stream": ["none"]})
    with pytest.raises(UsageError, match="no column colour"):
        read(path, where={"colour": ["red"]})


def test_a_bare_date_of_resolution_is_the_end_of_its_day(tmp_path):
    _, outcomes = read(saved(tmp_path, table([[*ROWS[0][:5], "2018-09-02"]])))
    assert outcomes == [(ms("2018-09-03") - 1, 0, "")]


def test_outcomes_without_times_are_due_a_horizon_after_their_forecasts(tmp_path):
    forecasts = saved(tmp_path, table([row[:3] for row in ROWS], ["run_id", TIME, P]))
    outcomes = saved(tmp_path, f"run_id,{Y}\nb,1\na,0\n", "outcomes.csv")
    _, found = read(forecasts, {"join.horizon": "1d"}, outcomes=outcomes)
    assert found == [(FORECASTS[1][0] + DAY_MS, 1, ""), (FORECASTS[0][0] + DAY_MS, 0, "")]


@given(st.lists(st.lists(st.integers(-50, 50), max_size=20), max_size=5), st.integers(1, 20))
def test_a_spool_is_a_stable_sort(tmp_path_factory, chunks, period):
    ordering, added = spool.Spool(tmp_path_factory.mktemp("spool") / "rows", period, block_rows=7), []
    for chunk in chunks:
        ordering.add(np.array(chunk, np.int64), len(added) + np.arange(len(chunk)))
        added += chunk
    rows = spool.Unspool(ordering)
    pieces = [*rows.before(0), *rows.before(100)]
    assert [place for _, places in pieces for place in places] == sorted(range(len(added)), key=added.__getitem__)
