import numpy as np
import pytest

from monitor.stats.batch import Runs
from monitor.stats.comparison import DECILE_LOGITS, Comparison
from monitor.sums.bins import sigmoid

STEPS, COMPARISONS = 40, 400
RUNS = Runs([STEPS] * COMPARISONS)


def by_step(rng, mix, logits):
    n = rng.poisson(mix, (STEPS * COMPARISONS, len(mix)))
    positives = rng.binomial(n, sigmoid(logits))
    return np.stack((n, positives, positives - n * sigmoid(DECILE_LOGITS)), axis=1).astype(float)


@pytest.mark.parametrize("shock", [0, 0.3])
def test_a_changed_mix_of_miscalibrated_forecasts_is_no_shift(shock):
    rng = np.random.default_rng(0)
    mix = np.arange(1, 11) * 3
    sides = [
        by_step(rng, each, 0.6 * DECILE_LOGITS + rng.normal(0, shock, (STEPS * COMPARISONS, 1)))
        for each in (mix, mix[::-1])
    ]
    beyond = (np.abs(Comparison(*map(RUNS.sum, sides)).z(sides, RUNS)) > 1.96).mean(axis=0)
    assert (beyond > 0.005).all() and (beyond < 0.08).all()


def test_the_shift_is_measured_in_logits_and_in_probability():
    rng = np.random.default_rng(0)
    shift = 0.1 - 0.1 * DECILE_LOGITS
    before, after = (RUNS.sum(by_step(rng, np.full(10, 50), DECILE_LOGITS + each)) for each in (0, shift))
    found = Comparison(before, after)
    moved = sigmoid(DECILE_LOGITS + shift) - sigmoid(DECILE_LOGITS)
    assert found.logits.mean(axis=0) == pytest.approx(shift, abs=0.01)
    assert found.size.mean() == pytest.approx(np.sqrt(np.mean(moved**2)), rel=0.05)
    assert (np.sign(found.sizes.mean(axis=0)) == [1, -1]).all()
