import csv
import gzip
import io
import json
import sys
import unicodedata

import pandas
import polars
import pytest

from monitor.errors import UsageError
from monitor.files.database import Database
from tests.files.samples import FORECASTS, HEADER, OUTCOMES, ROWS, P, Y, read, saved, table

CLEAN = table()
FIRST, *REST = CLEAN.splitlines(keepends=True)
OBJECTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in OBJECTS)

AS_PEOPLE_SAVE_IT = {
    "clean": CLEAN,
    "tabs": table(delimiter="\t"),
    "semicolons and decimal commas": table(delimiter=";").replace("0.", "0,"),
    "quoted decimal commas": table(quoting=csv.QUOTE_ALL).replace("0.", "0,"),
    "percent signs": table(delimiter=";").replace("0.25", "25,0 %").replace("0.9", "90%"),
    "a byte order mark": "\ufeff" + CLEAN,
    "Windows line ends": table(lineterminator="\r\n"),
    "old Mac line ends": table(lineterminator="\r"),
    "mixed line ends": FIRST.replace("\n", "\r\n") + "".join(REST),
    "a title": "Forecasts, third quarter\nExported: 2018-10-03\n\n" + CLEAN,
    "a title as wide as the table": "Forecasts,,,,,\n,,,,,\nKey,When,Model,Model,Result,Result\n" + CLEAN,
    "a separator line": "sep=;\n" + table(delimiter=";"),
    "headings as words": table(header=[name.replace("_", " ").title() + " " for name in HEADER]),
    "empty rows": FIRST + "\n,,,,,\n   \n".join(REST) + "\n,,,,,\n",
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "spaces around cells": table([[f" {cell} " for cell in row] for row in ROWS]),
    "an unnamed index": table([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "a cell of several lines": table([[*row, 'so,\n"yes"'] for row in ROWS], [*HEADER, "answer"]),
    "accents as macOS stores them": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON Lines": JSON_LINES,
    "JSON Lines with a mark and gaps": "\ufeff" + JSON_LINES.replace("\n", "\r\n\r\n"),
    "JSON Lines in capitals": JSON_LINES.replace("asof_ts", "ASOF_TS"),
    "gzipped JSON Lines": gzip.compress(JSON_LINES.encode()),
    "a JSON array": json.dumps(OBJECTS, indent=2),
}


@pytest.mark.parametrize("form", AS_PEOPLE_SAVE_IT)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert read(saved(tmp_path, AS_PEOPLE_SAVE_IT[form])) == (FORECASTS, OUTCOMES)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert read("-") == (FORECASTS, OUTCOMES)


def test_frames_and_parquet(tmp_path):
    path = saved(tmp_path, CLEAN)
    typed = pandas.read_csv(path, parse_dates=["asof_ts", "outcome_resolved_ts"])
    typed["asof_ts"] = typed["asof_ts"].dt.tz_convert("Asia/Tokyo")
    typed = typed.astype({"predicted_probability": "float32", "stream": "category"})
    typed.to_parquet(tmp_path / "log.parquet")
    frames = [pandas.read_csv(path), typed, typed.set_index("asof_ts"), polars.read_csv(path, try_parse_dates=True)]
    for log in (*frames, polars.scan_csv(path), tmp_path / "log.parquet"):
        assert read(log) == (FORECASTS, OUTCOMES)


def test_a_frame_of_mixed_and_unusual_values():
    frame = pandas.DataFrame({P: [0.5] * 2000 + ["70%", {"Yes": -1.0, "No": -1.0}], Y: [True] * 2000 + [0, "1.00"]})
    frame["month"], frame["band"] = pandas.Period("2020-01"), pandas.cut(range(len(frame)), 2)
    before = frame.copy()
    forecasts, outcomes = read(frame)
    assert ([row[1] for row in forecasts[-3:]], [row[1] for row in outcomes[-3:]]) == ([0.5, 0.7, 0.5], [1, 0, 1])
    assert frame.equals(before)


@pytest.mark.parametrize(("rows", "columns", "width"), [(2000, 1, 20_000), (10, 1000, 1), (20, 1, 1_500_000)])
def test_long_cells_and_many_columns(tmp_path, rows, columns, width):
    header = ",".join([P, Y, *map(str, range(columns))])
    first, rest = "0.5,1" + "," * columns + "\n", "0.5,1" + ("," + "x" * width) * columns + "\n"
    assert len(read(saved(tmp_path, header + "\n" + first * 200 + rest * rows))[1]) == 200 + rows


@pytest.mark.parametrize("name", ["it's [1].csv", "l*g?.csv", "stream=other/log.csv", "лог.CSV"])
def test_a_path_is_only_a_path(tmp_path, name):
    (tmp_path / "stream=other").mkdir()
    saved(tmp_path, CLEAN, "logs.csv")
    assert read(saved(tmp_path, CLEAN, name)) == (FORECASTS, OUTCOMES)


def test_names_and_values_stay_data(tmp_path):
    name, stream = "p\"; SELECT ('x", "o'clock'); --"
    rows = [{name: 0.5, "stream": stream, "outcome_at_horizon": 1}, {name: 0.6, "stream": "b", "outcome_at_horizon": 1}]
    frame = pandas.DataFrame(rows)
    for log in (frame, saved(tmp_path, frame.to_csv()), saved(tmp_path, json.dumps(rows), "log.json")):
        assert read(log, {"fields.probability": name}, where={"stream": [stream]})[0] == [(0, 0.5, stream, "")]


def test_no_extension_is_ever_installed_or_loaded():
    database = Database()
    query = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert database.fetch("settings", query) == [("false",), ("false",)]
    database.close()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (FIRST, "has no rows"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((FIRST + REST[1] * 5000).encode() + REST[0].encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04rest", "workbook"),
        (b"PAR1 and nothing more", "log.csv: "),
        (gzip.compress(CLEAN.encode())[:-20], "cannot read"),
        (FIRST + REST[0].replace("Vômä", '"open') + REST[2], "line 2: a quote is not closed"),
        (FIRST + REST[0] + "x" * 5_000_000 + "\n", "longer than"),
        (json.dumps(OBJECTS[0], indent=2), "one whole object on each line"),
        (table(header=[*HEADER[:-1], "predicted_probability"]), "two columns named predicted_probability"),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_read_gets_one_line(tmp_path, content, message):
    with pytest.raises(UsageError, match=message) as refusal:
        read(saved(tmp_path, content))
    assert "\n" not in str(refusal.value)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match="directory"):
        read(tmp_path)


def test_broken_rows_are_rejected_and_their_neighbours_read(tmp_path):
    forecasts, _ = read(saved(tmp_path, CLEAN + "d,2018-10-03,0,75,s,1,2018-10-04\n"))
    assert [row[-1] for row in forecasts] == ["", "", "", "extra_cells"]
    forecasts, _ = read(saved(tmp_path, "# exported\n" + JSON_LINES + "{bad\n[]\n" + JSON_LINES))
    assert [row[-1] for row in forecasts] == ["not_json", "", "", "", "not_json", "not_json", "", "", ""]
