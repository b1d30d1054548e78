import numpy as np
import pytest

from bench.retest import findings
from monitor.retest.paired import compare
from simulation.retests import CHANGES, answers


@pytest.mark.parametrize("fixtures", [30, 100, 1000])
def test_an_unchanged_model_is_called_changed_at_most_one_time_in_twenty(fixtures):
    assert findings("none", fixtures, 500)["changed"] <= 0.05


def test_an_unchanged_model_is_cleared_given_enough_fixtures():
    assert findings("none", 300, 300)["same"] >= 0.95


@pytest.mark.parametrize("change", ["6 points higher", "logits doubled", "spread halved", "unrelated to the input"])
def test_a_change_is_found_and_a_small_sample_seldom_clears_it(change):
    assert findings(change, 1000, 100)["changed"] >= 0.95
    assert max(findings(change, fixtures, 300)["same"] for fixtures in (30, 100)) <= 0.05


def test_a_trifle_is_no_change_however_many_fixtures_show_it():
    assert findings("1 point higher", 5000, 30)["same"] == 1


def test_a_rare_probability_that_doubles_is_a_change():
    p = np.linspace(0.0005, 0.002, 100)
    assert compare(p, 2 * p, np.zeros(100)).finding == "changed"
    assert compare(p, 2 * p, np.zeros(100), ordinary_variance=1e-9).finding == "same"


def test_the_advised_number_of_fixtures_is_more_and_usually_decides():
    advice = [(name, compare(*answers(name, 100, seed)).fixtures_needed) for name in CHANGES for seed in range(100)]
    undecided = [(change, needed) for change, needed in advice if needed]
    again = [compare(*answers(change, needed, seed)).finding for seed, (change, needed) in enumerate(undecided)]
    assert all(100 < needed <= 1000 for _, needed in undecided)
    assert again.count("undecided") <= 0.15 * len(again)


@pytest.mark.parametrize("p", [0.0, 0.9, 1.0])
def test_one_value_throughout(p):
    result = compare(np.full(50, p), np.full(50, p), np.ones(50))
    assert result.finding == "same"
    assert all(difference.p_value == 1 for difference in result.differences.values())
