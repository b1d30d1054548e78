import numpy as np
import pandas
import pytest

import monitor
from monitor.settings import DAY_MS


def warnings_of(rates):
    """Each day has 100 forecasts of 0.2 and 100 of 0.8, of which so many come true."""
    days = len(rates)
    at = (19_000 + np.arange(days).repeat(200)) * DAY_MS
    outcomes = np.arange(100) < np.array(rates)[..., None]
    columns = {"predicted_probability": np.tile(np.repeat([0.2, 0.8], 100), days), "asof_ts": at}
    log = pandas.DataFrame(columns | {"outcome_at_horizon": outcomes.ravel(), "outcome_resolved_ts": at + 1})
    # Two deciles never page under this rule, so no incident stands in for a warning.
    stream = monitor.audit(log, settings={"drift.rule": "deciles"})["streams"]["default"]
    return {warning["code"]: warning["message"] for warning in stream["warnings"]}


@pytest.mark.parametrize(
    ("rates", "code", "words"),
    [
        ([(10, 70)] * 10, "standing_miscalibration", "throughout: too high by 10 points on average."),
        ([(30, 70)] * 10, "standing_miscalibration", "throughout: overconfident by 10 points."),
        ([(80, 20)] * 10, "inverted_outcomes", "look inverted"),
        ([(20, 80)] * 30 + [(30, 70)] * 30, "unstable_coefficients", "slope 0.61 to 1.00"),
    ],
)
def test_a_fault_of_the_scores_is_put_into_words(rates, code, words):
    assert words in warnings_of(rates)[code]
