"""A model that is asked the same questions twice, and may have changed in between."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from monitor.arrays import Floats
from monitor.sums.bins import logit, sigmoid

NOISE_LOGITS = 0.3  # between an answer and the model's belief, as at a temperature above 0

# The model's new logits, from the true ones.
CHANGES: dict[str, Callable[[Floats, Generator], Floats]] = {
    "none": lambda x, rng: x,
    "1 point higher": lambda x, rng: x + 0.055,
    "6 points higher": lambda x, rng: x + 0.36,
    "logits doubled": lambda x, rng: 2 * x,
    "spread halved": lambda x, rng: (x + x.mean()) / 2,
    "unrelated to the input": lambda x, rng: rng.permutation(x),
}


def answers(change: str, fixtures: int, seed: int) -> tuple[Floats, Floats, Floats]:
    """The original answers, the new ones and the outcomes. Answers are twentieths, around truths from 0.5 to 0.95."""
    rng = np.random.default_rng([seed, fixtures])
    truth = rng.uniform(0.5, 0.95, fixtures)
    original, new = (
        np.round(20 * sigmoid(beliefs + rng.normal(0, NOISE_LOGITS, fixtures))) / 20
        for beliefs in (logit(truth), CHANGES[change](logit(truth), rng))
    )
    return original, new, (rng.random(fixtures) < truth).astype(float)
