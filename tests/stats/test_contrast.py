import numpy as np
import pytest

from monitor.stats.contrast import LEVEL, Contrast, miscalibration
from monitor.sums.bins import sigmoid

LOGITS = np.linspace(-2, 2, 9)


def sums(n, positives):
    return np.stack(np.broadcast_arrays(n, positives, positives - n * sigmoid(LOGITS)), axis=-2)


def test_shifts_without_a_change_are_independent_standard_normals_whatever_the_mix():
    rng = np.random.default_rng(0)
    mixes = np.arange(20, 200, 20), np.arange(180, 0, -20)
    change = Contrast(*(sums(n, rng.binomial(n, sigmoid(0.5 * LOGITS), (4000, 9))) for n in mixes), LOGITS)
    z = change.shift / np.sqrt(change.variance)
    assert z.T @ z / len(z) == pytest.approx(np.eye(3), abs=0.07)


@pytest.mark.parametrize(("bands", "shapes"), [(1, 1), (2, 2), (3, 3), (9, 3)])
def test_the_shapes_that_the_forecasts_can_show_are_orthonormal(bands, shapes):
    n = 100.0 * (np.arange(9) < bands)
    change = Contrast(sums(n, 0.3 * n), sums(n, 0.4 * n), LOGITS)
    products = change.basis * change.information @ change.basis.T * change.variance
    assert products == pytest.approx(np.diag(1.0 * (np.arange(3) < shapes)), abs=1e-6)


def test_the_usual_mix_lets_one_band_show_every_shape():
    n = 10.0 * (LOGITS == 2)
    before, after = sums(np.full(9, 100), 100 * sigmoid(LOGITS)), sums(n, n / 2)
    assert [np.count_nonzero(Contrast(before, after, LOGITS, usual).shift) for usual in (False, True)] == [1, 3]


def test_miscalibration_is_in_logits():
    errors = miscalibration(sums(np.full(9, 1000), 1000 * sigmoid(LOGITS + 0.1)), LOGITS)
    assert errors.shift == pytest.approx([0.1, 0, 0], abs=0.003)


def test_only_a_rise_of_rare_events_widens_the_tail():
    before, n = np.array([[1e5], [100], [0]]), 1000
    rise, fall = (Contrast(before, np.array([[n], [y], [y - 1]]), np.array([-7.0])) for y in (7, 0))
    assert rise.tail_variance[LEVEL] > 2 * rise.variance[LEVEL]
    assert fall.tail_variance[LEVEL] == fall.variance[LEVEL]
