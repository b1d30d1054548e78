import numpy as np
import pytest
from msgspec.structs import asdict
from scipy.stats import multivariate_normal

from monitor.calibration.adaptive import Adaptive
from monitor.calibration.families import Families
from monitor.calibration.gate import Gate
from monitor.calibration.likelihood import INNER_KNOTS, SIZE, about_raw, quadratics, terms_of, without_shocks
from monitor.calibration.pairs import Pairs
from monitor.calibration.shocks import Shocks
from monitor.calibration.table import IDENTITY, KNOTS, Table
from monitor.sums.bins import bin_of, logit, sigmoid

P = np.linspace(0.13, 0.93, 9)


def draw(truth, volume, seed, days=200):
    rng = np.random.default_rng(seed)
    n = rng.poisson(volume / len(P), (days, len(P)))
    sums = np.array([n, rng.binomial(n, truth), n * P, n], float).reshape(4, -1)
    return Pairs.of_sums(np.arange(days).repeat(len(P)), np.tile(bin_of(P), days), sums)


def refits(learner, pairs, most):
    """The steps after which the candidate changed, when given at most so many steps at a time."""
    steps = []
    while pairs:
        before, taken = learner.state.candidate, learner.learn(pairs[:most])
        steps += [int(pairs.steps[taken - 1])] * (learner.state.candidate is not before)
        pairs = pairs[taken:]
    return steps


def halving_on(day):
    return sigmoid(logit(P) * np.where(np.arange(200) < day, 1, 0.5)[:, None])


@pytest.mark.parametrize("volume", [5, 1000])
def test_what_is_learned_does_not_depend_on_how_steps_are_divided_among_calls(volume):
    pairs, (daily, at_once) = draw(halving_on(100), volume, 0), (Adaptive(), Adaptive())
    assert refits(daily, pairs, 1) == refits(at_once, pairs, 200)
    for name in ("logits", "log_odds", "shocks", "terms"):
        assert asdict(daily.state)[name] == pytest.approx(asdict(at_once.state)[name], abs=1e-6)


def test_a_quiet_stream_is_seldom_refitted_and_a_clear_change_at_once():
    found = [refits(Adaptive(), draw(halving_on(150), 2000, seed), 200) for seed in range(10)]
    assert np.mean([sum(30 <= step < 150 for step in steps) for steps in found]) < 12
    assert all(150 in steps for steps in found)


def test_the_candidate_is_fitted_on_the_steps_since_the_change():
    learners = [Adaptive() for _ in range(10)]
    for seed, learner in enumerate(learners):
        refits(learner, draw(halving_on(137), 1000, seed), 200)
    assert np.median([abs(learner.state.fitted_on[0] - 137) for learner in learners]) <= 1
    assert np.mean([np.abs(each.state.candidate.table()(P) - halving_on(0)[0]).max() for each in learners]) < 0.015


def test_terms_give_the_gradient_of_the_log_likelihood_at_their_table():
    pairs, correction = draw(P, 5000, 0, days=1), 0.3 - 0.2 * INNER_KNOTS
    logits = KNOTS + np.pad(correction, 1, mode="edge")
    information, scores = quadratics(about_raw(terms_of(pairs, logits, 5), logits))
    residuals = pairs.positives - pairs.n * sigmoid(0.3 + 0.8 * logit(pairs.p))
    gradient = scores[0] - information[0] @ correction
    assert gradient.sum() == pytest.approx(residuals.sum())
    assert gradient @ INNER_KNOTS == pytest.approx(residuals @ logit(pairs.p), rel=0.05)


def test_a_shock_adds_its_variance_to_that_of_the_level():
    information, scores = quadratics(terms_of(draw(sigmoid(logit(P) + 0.2), 5000, 0, days=1), KNOTS, 5))
    shaken, moved = without_shocks(information, scores, np.array([[0.04, 0.0]]))
    assert 1 / shaken.sum() == pytest.approx(1 / information.sum() + 0.04)
    assert moved.sum() / shaken.sum() == pytest.approx(scores.sum() / information.sum())


def test_each_familys_evidence_is_the_normal_density_of_what_was_seen():
    rng, families = np.random.default_rng(0), Families()
    information, seen = np.diag(rng.uniform(1, 20, SIZE)), rng.normal(0, 0.3, SIZE) - 0.3 * INNER_KNOTS
    noise = np.linalg.inv(information)
    (evidence,), (corrections,) = families.fit(information[None], (information @ seen)[None], centre=0.5)
    lines = families.lines(centre=0.5) @ [np.ones(SIZE), INNER_KNOTS]
    priors = [(line[0], line[1:].T @ line[1:]) for line in lines] + [(np.zeros(SIZE), families.curve_covariance)]
    for family, (mean, covariance) in enumerate(priors):
        density = multivariate_normal(mean, covariance + noise).logpdf(seen)
        assert evidence[family] == pytest.approx(density - multivariate_normal(cov=noise).logpdf(seen), abs=1e-6)
        assert corrections[family] == pytest.approx(
            mean + covariance @ np.linalg.solve(covariance + noise, seen - mean)
        )


@pytest.mark.parametrize(("days", "least", "most"), [(0, 0, 0.005), (1, 0.06, 0.25), (5, 0.2, 1.2)])
def test_shocks_are_measured_by_what_they_add_to_a_long_mean(days, least, most):
    found = []
    for rng in map(np.random.default_rng, range(20)):
        shocks = np.convolve(rng.normal(0, 0.3 / np.sqrt(days), 199 + days), np.ones(days), "valid") if days else 0
        offsets = 0.7 + shocks + rng.normal(0, 0.1, 200)
        found += Shocks().variance(offsets[:, None], np.full((200, 1), 100.0)).tolist()
    assert least <= np.median(found) <= most  # the truth is 0.09 for each day that they last


def test_the_gates_lead_starts_again_whenever_it_falls_to_zero():
    pairs, flat = draw(halving_on(20), 2000, 0, days=200)[:30], Table(P, halving_on(0)[0])
    trials = (gate := Gate()).score(pairs, IDENTITY, flat)
    assert [trial.lead > 0 for trial in trials] == [False] * 20 + [True] * 10
    gate.count(pairs, trials[-1])
    assert gate.state.trial[0].sum() == pairs[20:].count.sum()
    assert gate.state.lead == pytest.approx(
        (pairs[20:].losses(pairs[20:].p) - pairs[20:].losses(flat(pairs[20:].p))).sum()
    )


@pytest.mark.parametrize("day", [10, 20, 40])
def test_a_gross_fault_in_a_young_stream_is_not_taken_for_shocks(day):
    truth, learner = sigmoid(logit(P) - 1.5 * (np.arange(day + 10) >= day)[:, None]), Adaptive()
    refits(learner, draw(truth, 600, day, days=day + 10), 200)
    assert learner.state.candidate.table()(P) == pytest.approx(truth[-1], abs=0.04)
