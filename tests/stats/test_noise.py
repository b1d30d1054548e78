import numpy as np
import pytest

from monitor.stats import noise


def shocked(duration, strength, steps=400, series=200):
    """(steps, series) scores, with a moving average of independent kicks added."""
    independent, kicks = np.random.default_rng(duration).normal(size=(2, steps, series))
    return independent + np.sqrt(strength / duration) * sum(np.roll(kicks, lag, axis=0) for lag in range(duration))


@pytest.mark.parametrize(("duration", "strength"), [(1, 0), (1, 4), (4, 1), (10, 8), (24, 2)])
def test_the_expected_shocks_are_those_of_sums_of_scores(duration, strength):
    scores = shocked(duration, strength)
    measured = scores.reshape(-1, 8, scores.shape[1]).sum(axis=1).var() / 8
    expected = noise.expected_shocks(noise.running_energy(scores), np.array([[0, len(scores)]]), np.array([8]))
    assert 1 + np.median(expected) == pytest.approx(measured, rel=0.25)


def test_a_jump_between_two_runs_is_no_shock():
    scores = shocked(1, 0, series=1)
    jumped = scores + 5 * (np.arange(400) >= 150)[:, None]
    runs = np.array([[0, 150], [150, 400]])
    plain, found = (noise.log_likelihood(noise.running_energy(each), runs) for each in (scores, jumped))
    assert found == pytest.approx(plain)
