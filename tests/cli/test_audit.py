import json
import subprocess
import sys

import duckdb
import numpy as np
import pandas
import polars
import pytest
from click.testing import CliRunner
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import monitor
from monitor.cli.main import main
from tests.files.samples import RESOLVED, TIME, P, Y, balance, story

BY_MODEL = {"stream": "model_version"}
PUBLISHED = {  # n, brier, mcb, dsc, uncertainty, intercept, slope
    "nba_538.csv": {"538_nba": (8886, 0.214654, "0.0041", "0.0343", "0.2449", "-0.170", "0.863")},
    "nfl_elo.csv": {"538_elo": (16494, 0.211705, "0.0010", "0.0329", "0.2436", "-0.032", "1.025")},
    "llm_boolq_confidence.csv": {
        "gpt-4o": (2503, 0.128289, "0.0082", "0.0054", "0.1254"),
        "gemini-2.5-flash": (2503, 0.149879, "0.0267", "0.0075", "0.1307"),
        "claude-3-haiku-20240307": (2503, 0.182195, "0.0152", "0.0038", "0.1708"),
        "Meta-Llama-3.1-70B-Instruct": (2503, 0.177579, "0.0161", "0.0068", "0.1683"),
    },
    "niamey_precip.csv": {
        "ENS": (92, 0.266168, "0.066", "0.044", "0.244"),
        "EPC": (92, 0.234282, "0.022", "0.032", "0.244", "0.215", "1.326"),
        "Logistic": (92, 0.205746, "0.017", "0.056", "0.244", "0.207", "1.237"),
        "EMOS": (92, 0.232025, "0.018", "0.030", "0.244", "0.251", "1.1695"),
    },
}


def audit(*arguments, **options):
    return CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False, **options)


def only_stream(report):
    [stream] = report["streams"].values()
    return stream


@pytest.fixture(scope="module")
def drifting():
    return story(days=160, turns_on_day=100)


@pytest.fixture(scope="module")
def drifting_file(drifting, tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "log.csv"
    drifting.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("name", PUBLISHED)
def test_real_forecasts_give_their_published_figures(shared_data, name):
    report = monitor.audit(shared_data / name, fields=BY_MODEL)
    assert report["streams"].keys() == PUBLISHED[name].keys()
    for stream, (n, brier, *rounded) in PUBLISHED[name].items():
        overall = report["streams"][stream]["overall"]
        assert (overall["n"], round(overall["brier"], 6)) == (n, brier)
        for term, figure in zip(("mcb", "dsc", "uncertainty", "intercept", "slope"), rounded, strict=False):
            assert f"{overall[term]:.{len(figure.partition('.')[2])}f}" == figure, (stream, term)
    assert report["counts"]["rejected"] == ({"bad_outcome": 316} if name == "nfl_elo.csv" else {})
    assert balance(report["counts"]) == 0


@pytest.mark.parametrize("daily", [100, 10_000])
def test_overall_is_exact(daily):
    log = story(days=10, daily=daily)
    log.loc[::2, P] += np.random.default_rng(0).uniform(0, 1e-4, len(log) // 2)
    line = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky").fit(
        np.log(log[[P]] / (1 - log[[P]])), log[Y]
    )
    fitted = IsotonicRegression().fit_transform(log[P], log[Y])
    overall = only_stream(monitor.audit(log))["overall"]
    assert overall["mcb"] == pytest.approx(((log[P] - log[Y]) ** 2).mean() - ((fitted - log[Y]) ** 2).mean(), abs=1e-12)
    assert (overall["intercept"], overall["slope"]) == pytest.approx((line.intercept_[0], line.coef_[0, 0]), abs=1e-6)


def test_repeated_episodes_are_counted_exactly():
    log = story(days=100).assign(ticker=lambda log: np.random.default_rng(0).integers(60, size=len(log)))
    log[RESOLVED] = log[RESOLVED].dt.ceil("D")
    repeats = log.duplicated(["ticker", RESOLVED]).sum()
    assert only_stream(monitor.audit(log))["breakdown"]["repeated_rows"] == repeats > 1000


def test_a_file_a_frame_a_pipe_and_two_shuffled_files_give_one_report(drifting, drifting_file, tmp_path):
    report = json.loads(audit(drifting_file, "--json").stdout)
    assert (
        report == monitor.audit(drifting_file) == monitor.audit(drifting) == monitor.audit(polars.from_pandas(drifting))
    )
    assert report == json.loads(audit("-", "--json", input=drifting_file.read_bytes()).stdout)
    drifting.drop(columns=[Y, RESOLVED]).sample(frac=1, random_state=0).to_parquet(tmp_path / "forecasts")
    drifting[["run_id", Y, RESOLVED]].sample(frac=1, random_state=1).to_csv(tmp_path / "outcomes", sep="\t")
    assert report == json.loads(audit(tmp_path / "forecasts", "--outcomes", tmp_path / "outcomes", "--json").stdout)


def test_an_incident_is_paged_when_it_would_have_been(drifting, drifting_file):
    result = audit(drifting_file, "--json", "--check")
    [incident] = only_stream(json.loads(result.stdout))["incidents"]
    paged_at = pandas.Timestamp(incident["paged_at"])
    assert result.exit_code == 3
    assert 101 < (paged_at - drifting[TIME].min()).days < 130
    assert (
        only_stream(monitor.audit(drifting[drifting[RESOLVED] < paged_at - pandas.Timedelta("2D")]))["incidents"] == []
    )


def test_check_passes_a_calibrated_log_and_prints_its_verdict(tmp_path):
    story(days=100).to_csv(tmp_path / "log.csv")
    result = audit(tmp_path / "log.csv", "--check")
    assert result.exit_code == 0
    assert " ".join(only_stream(monitor.audit(tmp_path / "log.csv"))["verdict"].split()[:4]) in result.stdout


def served(log, folder):
    log.to_csv(folder / "in.csv", index=False)
    assert audit(folder / "in.csv", "--calibrated", folder / "out.csv").exit_code == 0
    return pandas.read_csv(folder / "out.csv")


def test_no_row_is_calibrated_from_an_outcome_that_came_later(drifting, tmp_path):
    cut = drifting[TIME].min() + pandas.Timedelta(days=140, hours=13)
    other_future = drifting.assign(**{Y: drifting[Y].where(drifting[RESOLVED] < cut, 1 - drifting[Y])})
    first, second = (served(log, tmp_path)["calibrated_probability"] for log in (drifting, other_future))
    before = drifting[TIME] <= cut
    assert (first[before] == second[before]).all()
    assert (first[before] != drifting[P][before]).any()
    assert (first != second).any()


def test_calibrated_keeps_every_row_in_order_and_matches_the_report(drifting, tmp_path):
    log = drifting.sample(frac=1, random_state=0).reset_index(drop=True).astype({Y: float}).assign(note="=1+1")
    log.loc[3, Y], log.loc[5, P] = np.nan, -0.15
    rows = served(log, tmp_path)
    assert list(rows.columns) == [*log.columns, "calibrated_probability", "calibrator_version"]
    assert rows["run_id"].tolist() == log["run_id"].tolist()
    assert rows.index[rows["calibrated_probability"].isna()].tolist() == [5]
    assert (rows.loc[5, P], set(rows["note"])) == (-0.15, {"'=1+1"})
    brier = ((rows["calibrated_probability"] - rows[Y]) ** 2).mean()
    assert brier == pytest.approx(only_stream(monitor.audit(log))["overall"]["calibrated_brier"], abs=1e-7)


def test_calibrated_follows_where_and_several_probability_columns(tmp_path):
    log = story(days=3).assign(half=lambda log: log.index % 2, other=0.5)
    log.to_parquet(tmp_path / "log.parquet")
    flags = ["--field", f"probability={P},other", "--where", "half=1", "--calibrated", tmp_path / "out.jsonl.gz"]
    assert audit(tmp_path / "log.parquet", *flags).exit_code == 0
    rows = duckdb.read_json(str(tmp_path / "out.jsonl.gz")).df()
    assert rows[f"calibrated_probability_{P}"].tolist() == log[P][1::2].tolist()
    assert set(rows["calibrated_probability_other"]) == {0.5}


def test_a_saved_calibrator_mends_tomorrows_forecasts(drifting_file, tmp_path):
    assert audit(drifting_file, "--save-calibrator", tmp_path / "calibrator.json").exit_code == 0
    calibrate = monitor.load_calibrator(tmp_path / "calibrator.json")
    assert 0.65 < calibrate(0.9) < 0.82  # the truth is 0.71


def test_with_several_pools_the_one_to_save_is_named(drifting_file, tmp_path):
    flags = [drifting_file, "--field", "stream=model_version", "--save-calibrator", tmp_path / "calibrator.json"]
    refused = audit(*flags)
    assert (refused.exit_code, "--pool and one of: 'v1', 'v2'" in refused.stderr) == (2, True)
    assert audit(*flags, "--pool", "v2").exit_code == 0


def test_a_stream_name_stays_text_in_the_page(tmp_path):
    story(days=3).assign(stream="<script>alert(1)</script>").to_csv(tmp_path / "log.csv")
    assert audit(tmp_path / "log.csv", "--html", tmp_path / "page.html").exit_code == 0
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert(1)" not in page


def test_without_times_there_are_scores_and_no_drift_verdict(drifting):
    report = monitor.audit(drifting[[P, Y]].assign(ticker="T"))
    stream = only_stream(report)
    assert stream["overall"]["brier"] == pytest.approx(((drifting[P] - drifting[Y]) ** 2).mean())
    assert (stream["state"], stream["incidents"], stream["overall"]["calibrated_brier"]) == ("warming_up", [], None)
    assert [warning["code"] for warning in report["warnings"]] == ["no_times"]
    assert stream["breakdown"]["repeated_rows"] == 0
    assert "1970" not in json.dumps([stream["verdict"], stream["warnings"], stream["join"], stream["overall"]["end"]])


def test_without_resolution_times_only_a_horizon_gives_calibrated_figures(drifting, tmp_path):
    log = drifting.drop(columns=RESOLVED)
    report = monitor.audit(log)
    assert only_stream(report)["overall"]["calibrated_brier"] is None
    assert only_stream(report)["state"] == "drifting"
    assert "join.horizon" in report["warnings"][0]["message"]
    with_horizon = monitor.audit(log, settings={"join.horizon": "1d"})
    assert only_stream(with_horizon)["overall"]["calibrated_brier"] < only_stream(report)["overall"]["brier"]
    log.to_csv(tmp_path / "log.csv")
    assert "join.horizon" in audit(tmp_path / "log.csv", "--calibrated", tmp_path / "out.csv").stderr


def test_counts_balance_whatever_the_log_holds():
    log = story(days=200, daily=5).astype({Y: float})
    log.loc[0, Y], log.loc[1, Y], log.loc[2, P] = np.nan, 0.5, 78
    log.loc[3, RESOLVED] += pandas.Timedelta("150D")
    log.loc[4, TIME] = pandas.Timestamp("2099-01-01", tz="UTC")
    again = log[10:12].assign(**{TIME: log[TIME][999], RESOLVED: log[RESOLVED][999], Y: [log[Y][10], 1 - log[Y][11]]})
    report = monitor.audit(pandas.concat([log, again]))
    counts = report["counts"]
    assert [counts[name] for name in ("joined", "pending", "expired", "duplicate_predictions")] == [996, 1, 0, 2]
    assert (counts["duplicate_outcomes"], counts["conflicts"], balance(counts)) == (1, 1, 0)
    assert [(example["origin"], example["text"]) for example in report["rejected_examples"]] == [
        ("the data frame, row 2", "outcome '0.5'"),
        ("the data frame, row 3", "probability '78'"),
        ("the data frame, row 5", f"time '2099-01-01 00:00:00+00', resolved '{log[RESOLVED][4]:%F %T}+00'"),
    ]
    assert report["generated_at"] < "2025"


def test_one_outcome_resolves_every_forecast_on_its_question():
    forecasts = story(days=60, daily=1).assign(market="rain")[["market", TIME, P]]
    outcomes = pandas.DataFrame({"market": ["rain"], Y: [1], RESOLVED: [forecasts[TIME][49]]})
    counts = monitor.audit(forecasts, outcomes, fields={"question": "market"})["counts"]
    assert (counts["joined"], counts["rejected"]) == (50, {"after_resolution": 10})


def test_silence_is_a_negative_where_only_positives_are_reported():
    log = story(days=30)
    settings = {"join.horizon": "1d", "join.missing_outcome": 0}
    report = monitor.audit(log.drop(columns=[Y, RESOLVED]), log[log[Y] == 1], settings=settings)
    ours, whole = only_stream(report)["overall"], only_stream(monitor.audit(log))["overall"]
    for name in ("n", "positives", "brier", "dsc", "slope"):
        assert ours[name] == pytest.approx(whole[name])


def test_an_output_never_overwrites_the_log(drifting_file, tmp_path):
    for destination, message in ((drifting_file, "the log being read"), (tmp_path / "no" / "out.csv", "no folder")):
        result = audit(drifting_file, "--calibrated", destination)
        assert (result.exit_code, message in result.stderr) == (2, True)


def test_importing_the_package_imports_nothing_heavy():
    script = "import monitor, sys; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
