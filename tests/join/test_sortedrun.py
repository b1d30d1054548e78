import numpy as np
import pytest

from monitor.join.sortedrun import SortedRun


@pytest.mark.parametrize("distinct", [1, 50, 10**6])
def test_a_large_run_is_searched_as_numpy_does_however_its_words_crowd(distinct):
    random = np.random.default_rng(distinct)
    words = np.sort(random.choice(random.integers(2**64, size=distinct, dtype=np.uint64), 150_000))
    held, absent = random.choice(words, 1000), random.integers(2**64, size=1000, dtype=np.uint64)
    probes = np.concatenate([held, held + 1, held - 1, absent, words[[0, -1]], np.array([0, 2**64 - 1], np.uint64)])

    assert SortedRun(words).first_at_least(probes).tolist() == words.searchsorted(probes).tolist()
