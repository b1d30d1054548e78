"""The log likelihood of a correction to the raw logits, as a quadratic: `scores·c - c·information·c / 2`.

The correction `c` has a value at each of INNER_KNOTS, and is linear between them. Quadratics add, so that of a period
is the sum of its steps'. A step's *terms* are its scores, and the three diagonals of its information.
"""

import numpy as np

from monitor.arrays import Floats
from monitor.calibration.pairs import Pairs
from monitor.calibration.table import KNOTS
from monitor.sums.bins import BINS, EDGES, LOWER_EDGES, logit, sigmoid

INNER_KNOTS = KNOTS[1:-1]
SIZE = len(INNER_KNOTS)
TERMS = 3 * SIZE - 1

_BIN_LOGITS = logit((LOWER_EDGES + np.append(EDGES, 1)) / 2)
_HATS = np.array([np.interp(_BIN_LOGITS, INNER_KNOTS, knot) for knot in np.eye(SIZE)]).T  # (bins, knots)
_HAT_PRODUCTS = np.hstack((_HATS**2, _HATS[:, 1:] * _HATS[:, :-1]))
_PLACES = np.diag(np.arange(SIZE) + 1) + sum(np.diag(np.arange(SIZE - 1) + SIZE + 1, side) for side in (1, -1))
_AS_MATRIX = (_PLACES.ravel() == np.arange(1, 2 * SIZE)[:, None]).astype(np.float64)  # from the diagonals
LINE = np.array([np.ones(SIZE), INNER_KNOTS])  # a correction of level 1, and one of slope 1
_ALONG_LINE = np.block(
    [[LINE.T, np.zeros((SIZE, 4))], [np.zeros((2 * SIZE - 1, 2)), _AS_MATRIX @ np.kron(LINE, LINE).T]]
)


def terms_of(pairs: Pairs, logits: Floats, prior_pairs: float) -> Floats:
    """(steps, TERMS), for a correction to the table that has these logits at KNOTS.

    The gradient is the true one. The curvature is the mean from the table towards each bin's outcomes, which
    `prior_pairs` in that bin would take half way: at the table alone it vanishes where forecasts are near certain.

    >>> pairs = Pairs.of_sums(np.array([0]), np.array([96]), np.array([[100.0], [60.0], [50.0], [100.0]]))
    >>> level_and_tilt(terms_of(pairs, KNOTS, 5))[0, :, 0].round().tolist()  # 10 too many, and 100 × 0.5 × 0.5
    [10.0, 25.0]
    """
    expected = np.interp(logit(pairs.p), KNOTS, logits)
    q = sigmoid(expected)
    residuals = pairs.positives - pairs.n * q
    seen = q + residuals / (pairs.n + prior_pairs)
    distance = np.log((seen + 1e-300) / (1 - seen + 1e-300)) - expected
    curvature = pairs.n * np.divide(seen - q, distance, out=q * (1 - q), where=np.abs(distance) > 1e-4)
    dense = np.zeros((2, len(pairs), BINS))
    dense[:, pairs.for_each_row(np.arange(len(pairs))), pairs.bins] = residuals, curvature
    return np.concatenate((dense[0] @ _HATS, dense[1] @ _HAT_PRODUCTS), axis=1)


def about_raw(terms: Floats, logits: Floats) -> Floats:
    """Terms for a correction to the raw logits, from those for a correction to the table that has these."""
    pull_of_diagonals = (_AS_MATRIX.reshape(-1, SIZE) @ (logits[1:-1] - INNER_KNOTS)).reshape(-1, SIZE)
    return np.concatenate((terms[:, :SIZE] + terms[:, SIZE:] @ pull_of_diagonals, terms[:, SIZE:]), axis=1)


def level_and_tilt(terms: Floats) -> Floats:
    """(steps, score or information, level or tilt). Each step tilts about its own mean logit."""
    level, slope, weight, moment, _, square = (terms @ _ALONG_LINE).T
    weight = weight + 1e-9
    centre = moment / weight
    tilt_information = np.maximum(square - centre * moment, 1e-9)
    return np.array([[level, slope - centre * level], [weight, tilt_information]]).transpose(2, 0, 1)


def quadratics(terms: Floats) -> tuple[Floats, Floats]:
    """The information and the scores of each row of terms."""
    return (terms[:, SIZE:] @ _AS_MATRIX).reshape(-1, SIZE, SIZE), terms[:, :SIZE]


def without_shocks(information: Floats, scores: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """Integrate out a normal shock to each quadratic's level and one to its tilt, of (quadratics, 2) variances."""
    by_knot = information.sum(axis=1)
    centre = by_knot @ INNER_KNOTS / (by_knot.sum(axis=1) + 1e-12)
    directions = LINE - centre[:, None, None] * LINE[0] * np.array([[0], [1]])  # they are orthogonal
    overlap = directions @ information
    explained = (overlap * (variances / (1 + variances * np.vecdot(overlap, directions)))[:, :, None]).mT
    return information - explained @ overlap, scores - (explained @ (directions @ scores[:, :, None]))[:, :, 0]
