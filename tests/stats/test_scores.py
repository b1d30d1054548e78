import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import LogisticRegression

from monitor.settings import DAY_MS
from monitor.stats.isotonic import isotonic
from monitor.stats.scores import summarise, summarise_all
from monitor.stats.standing import is_unstable, standing_faults
from monitor.sums.bins import logit, sigmoid
from monitor.sums.history import History
from monitor.sums.periods import Period
from simulation.histories import add_pairs, from_counts, from_events

P = np.linspace(0.1, 0.9, 17)


def exact_cells(p, y):
    values, cell, n = np.unique(p, return_inverse=True, return_counts=True)
    return np.array([n, np.bincount(cell, y), n * values, n * logit(values)])


def stream(seed, days, volume, intercept=0.0, slope=1.0, shock_days=0, p=P):
    rng = np.random.default_rng(seed)
    shocks = (
        np.convolve(rng.normal(0, 0.3 / shock_days**0.5, days + shock_days - 1), np.ones(shock_days), "valid")
        if shock_days
        else np.zeros(days)
    )
    n = rng.poisson(volume / len(p), (days, len(p)))
    return from_counts(p, n, rng.binomial(n, sigmoid(intercept + slope * logit(p) + shocks[:, None])))


def codes(history, stop):
    faults = standing_faults(history, Period(int(history.by_step()[0][0]), stop))
    windows = summarise_all((history, Period.window_before(end)) for end in range(stop - 150, stop + 1, 30))
    found = {
        "inverted_outcomes": faults.is_inverted,
        "standing_miscalibration": faults.level or faults.tilt,
        "unstable_coefficients": is_unstable(windows),
    }
    return {code for code, is_found in found.items() if is_found}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=1, max_size=200))
def test_isotonic_agrees_with_scikit_learn(cells):
    totals, weights = np.array(cells, float).T
    assert isotonic(totals, weights) == pytest.approx(isotonic_regression(totals / weights, sample_weight=weights))


def test_scores_agree_with_the_rows():
    rng = np.random.default_rng(0)
    p = rng.beta(2, 2, 5000)
    y = rng.random(5000) < sigmoid(0.3 + 0.6 * logit(p))
    history = from_events(rng.random(5000) * 20, p, y)
    binned, exact = summarise_all([(history, Period(0, 20)), (history, None)], {history: exact_cells(p, y)})
    line = LogisticRegression(C=1e9, tol=1e-9).fit(logit(p)[:, None], y)
    assert (exact.intercept, exact.slope) == pytest.approx((line.intercept_[0], line.coef_[0, 0]), abs=1e-5)
    assert binned.slope == pytest.approx(exact.slope, abs=0.002)
    assert exact.brier == pytest.approx(np.mean((p - y) ** 2))
    assert exact.mcb - exact.dsc + exact.uncertainty == pytest.approx(exact.brier)
    gaps = np.array([((d := (p * 10).astype(int) == k).mean(), (y - p)[d].mean(), y[d].mean()) for k in range(10)]).T
    assert exact.ece == pytest.approx(gaps[0] @ abs(gaps[1]))
    assert exact.reliability == pytest.approx(gaps[0] @ gaps[1] ** 2)
    assert exact.resolution == pytest.approx(gaps[0] @ (gaps[2] - y.mean()) ** 2)


@pytest.mark.parametrize(
    ("file", "model", "brier", "corp", "line"),
    [
        ("nba_538", None, 0.214654, ("0.0041", "0.0343", "0.2449"), (-0.170, 0.863)),
        ("nfl_elo", None, 0.211705, ("0.0010", "0.0329", "0.2436"), (-0.032, 1.025)),
        ("llm_boolq_confidence", "gpt-4o", 0.128289, ("0.0082", "0.0054", "0.1254"), None),
        ("llm_boolq_confidence", "gemini-2.5-flash", 0.149879, ("0.0267", "0.0075", "0.1307"), None),
        ("niamey_precip", "ENS", 0.266168, ("0.066", "0.044", "0.244"), None),
        ("niamey_precip", "EPC", 0.234282, ("0.022", "0.032", "0.244"), (0.215, 1.326)),
        ("niamey_precip", "Logistic", 0.205746, ("0.017", "0.056", "0.244"), (0.207, 1.237)),
        ("niamey_precip", "EMOS", 0.232025, ("0.018", "0.030", "0.244"), (0.251, 1.170)),
    ],
)
def test_published_figures(shared_data, file, model, brier, corp, line):
    with (shared_data / f"{file}.csv").open() as lines:
        rows = [row for row in csv.DictReader(lines) if model in (None, row["model_version"])]
    rows = [row for row in rows if float(row["outcome_at_horizon"]) != 0.5]
    p, y = (np.array([float(row[name]) for row in rows]) for name in ("predicted_probability", "outcome_at_horizon"))
    days = np.array([row["asof_ts"][:10] for row in rows], "datetime64[D]").astype(float)
    history = from_events(days, p, y)
    [summary] = summarise_all([(history, None)], {history: exact_cells(p, y)})
    assert round(summary.brier, 6) == brier
    assert tuple(f"{v:.{len(corp[0]) - 2}f}" for v in (summary.mcb, summary.dsc, summary.uncertainty)) == corp
    assert line is None or (summary.intercept, summary.slope) == pytest.approx(line, abs=0.0006)
    if not model:
        assert ("standing_miscalibration" in codes(history, int(days.max()) + 1)) == (file == "nba_538")


@pytest.mark.parametrize(
    ("p", "y", "reason"),
    [
        ([0.2, 0.5, 0.7], [0, 0, 0], "one class"),
        ([0.7, 0.7, 0.7], [1, 0, 1], "one value of p"),
        ([0.7, 0.7, 0.6999999999999998, 0.6999999999999998], [1, 0, 1, 0], "one value of p"),
        ([0.2, 0.8], [0, 1], "separation"),
        ([0.2, 0.5, 0.5, 0.8], [1, 1, 0, 0], "separation"),
        ([0, 1, 1], [0, 1, 0], "every forecast is exactly 0 or 1"),
    ],
)
def test_no_slope_comes_with_its_reason(p, y, reason):
    summary = summarise(from_events(np.zeros(len(p)), p, y))
    assert summary.brier == pytest.approx(np.mean((np.array(p) - y) ** 2))
    assert (summary.slope, summary.slope_se, summary.slope_reason) == (None, None, reason)


def test_an_empty_window():
    summary = summarise(stream(0, 5, 50), Period(100, 130))
    assert (summary.n, summary.brier, summary.slope, summary.slope_reason) == (0, None, None, "no pairs")
    assert summarise(History(DAY_MS)).n == 0 and summarise_all([]) == []


def test_a_summary_does_not_depend_on_the_rest_of_its_batch():
    histories = [stream(seed, 200, volume, shock_days=seed % 3) for seed, volume in enumerate([0.1, 3, 40, 20_000] * 3)]
    histories += [History(DAY_MS), from_events([40, 41], [0.2, 0.8], [0, 1]), from_events([40, 41], [0, 1], [1, 1])]
    spans = [
        (history, period) for history in histories for period in (None, Period(30, 60), Period(9, 9), Period(0, 99))
    ]
    assert summarise_all(spans) == [summarise(*span) for span in spans]


def test_wrong_certainties_do_not_move_the_slope():
    history = stream(0, 30, 100)
    before = summarise(history)
    after = summarise(add_pairs(history, np.arange(20), [0, 1] * 10, [1, 0] * 10))
    assert after.slope == pytest.approx(before.slope) and after.brier > before.brier


@pytest.mark.parametrize(("days", "shock_days", "least"), [(30, 0, 0.92), (30, 1, 0.9), (200, 5, 0.88)])
def test_errors_cover_the_truth(days, shock_days, least):
    lines = [summarise(stream(seed, days, 1000, shock_days=shock_days)) for seed in range(200)]
    assert least <= np.mean([abs(line.intercept) < 1.96 * line.intercept_se for line in lines]) < 0.995


def test_errors_allow_for_shared_outcomes():
    rng = np.random.default_rng(0)
    p = rng.choice(P, 300)
    y = rng.random(300) < p
    once = summarise(from_events(np.zeros(300), p, y))
    repeated = summarise(from_events(np.zeros(4500), p.repeat(15), y.repeat(15), episode=np.arange(300).repeat(15)))
    assert repeated.slope_se == pytest.approx(once.slope_se)


def test_inverted_outcomes():
    history = from_events(np.zeros(100), [0.9] * 50 + [0.1] * 50, [0] * 50 + [1] * 50)
    assert codes(history, 1) == {"inverted_outcomes"}


@pytest.mark.parametrize(("volume", "shock_days"), [(7, 0), (5000, 0), (5000, 1), (100, 5)])
def test_calibrated_streams_are_seldom_warned_of(volume, shock_days):
    assert np.mean([bool(codes(stream(seed, 200, volume, shock_days=shock_days), 200)) for seed in range(60)]) <= 0.05


@pytest.mark.parametrize("fault", [{"slope": 0.6}, {"intercept": -0.3}, {"intercept": 0.7, "p": np.array([0.002])}])
def test_standing_miscalibration_needs_no_baseline(fault):
    volume = 3000 if "p" in fault else 100
    found = [codes(stream(seed, 40, volume, **fault), 40) for seed in range(40)]
    assert np.mean([one == {"standing_miscalibration"} for one in found]) >= 0.9


def test_a_shift_too_small_to_matter_is_not_a_warning():
    assert not codes(stream(0, 200, 50_000, intercept=0.04), 200)


@pytest.mark.parametrize("days", [200, 850])
def test_a_drift_is_not_standing_and_is_unstable_while_in_view(days):
    slope = np.where(np.arange(days) < 120, 1, 0.5)[:, None]
    found = [codes(stream(seed, days, 100, slope=slope), days) for seed in range(30)]
    assert np.mean([one == ({"unstable_coefficients"} if days == 200 else set()) for one in found]) >= 0.9
