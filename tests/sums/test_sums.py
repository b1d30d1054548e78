from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.sums.bins import EDGES, bin_of
from monitor.sums.episodes import EpisodeSample
from monitor.sums.table import SumTable


def test_bins_begin_exactly_at_their_edges():
    p = np.r_[EDGES, np.nextafter(EDGES, 0), np.random.default_rng(0).random(10_000)]
    assert np.array_equal(bin_of(p), (p[:, None] >= EDGES).sum(axis=1))


@given(st.lists(st.lists(st.tuples(st.integers(-5, 5), st.integers(0, 3), st.integers(-9, 9)), min_size=1)))
def test_sums_do_not_depend_on_how_they_arrive(batches):
    table, expected = SumTable(("n",)), Counter()
    for batch in batches:
        periods, cells, values = np.array(batch).T
        table.add(periods, cells, values[None].astype(float))
        for period, cell, value in batch:
            expected[period, cell] += value
    periods, cells, (values,) = table.rows(-2, 4)
    found = list(zip(zip(periods.tolist(), cells.tolist(), strict=True), values.tolist(), strict=True))
    assert found == sorted(item for item in expected.items() if -2 <= item[0][0] < 4)


def design_effect(residuals):
    sample = EpisodeSample()
    episodes = np.arange(len(residuals)).repeat(residuals.shape[1])
    sample.add(episodes, np.array([np.ones(residuals.size), residuals.ravel(), residuals.ravel() ** 2]))
    return sample.design_effect()


@pytest.mark.parametrize("seed", range(5))
def test_shared_outcomes_are_discounted_and_drift_is_not(seed):
    chance = np.random.default_rng(seed)
    shared = (chance.random((200, 1)) < 0.7) - chance.uniform(0.6, 0.8, (200, 15))
    drifting = (chance.random((80, 100)) < np.repeat([0.8, 0.5], 40)[:, None]) - 0.8
    assert design_effect(shared) == pytest.approx(15, abs=1)
    assert design_effect(drifting) == 1
