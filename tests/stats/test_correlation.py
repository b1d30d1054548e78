import numpy as np
import pytest

from monitor.stats.batch import Runs
from monitor.stats.correlation import variance_inflation

SERIES = 300


def inflation_of(terms):
    return variance_inflation(terms - terms.mean(axis=0), np.full((1, SERIES), len(terms)), Runs([len(terms)]))[0]


@pytest.mark.parametrize("steps", [10, 30, 365])
def test_independent_terms_mostly_keep_the_textbook_variance(steps):
    assert np.mean(inflation_of(np.random.default_rng(0).normal(size=(steps, SERIES))) == 1) > 0.8


@pytest.mark.parametrize(("lasts", "strength"), [(1, 3), (4, 1), (10, 0.5), (4, 1e5)])
def test_the_error_of_a_sum_holds_its_level_under_shocks(lasts, strength):
    rng = np.random.default_rng(0)
    kicks = rng.normal(0, (strength / lasts) ** 0.5, (364 + lasts, SERIES))
    terms = rng.normal(size=(365, SERIES)) + sum(kicks[lag : lag + 365] for lag in range(lasts))
    assert 0.92 < np.mean(np.abs(terms.sum(axis=0)) < 1.96 * np.sqrt(365 * inflation_of(terms))) < 0.99


def test_runs_with_nothing_to_measure():
    terms = np.zeros((6, 1))
    assert variance_inflation(terms, np.array([[0.0], [4.0], [0.0]]), Runs([0, 1, 5])).tolist() == [[1], [1], [1]]
