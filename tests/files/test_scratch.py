from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from monitor.files import scratch
from monitor.files.database import Database
from monitor.records.columns import Texts


@pytest.mark.parametrize("places", [[], [3, -1, 0, 0, 2, 1]])
def test_columns_are_taken_in_any_order(monkeypatch, places):
    monkeypatch.setattr(scratch, "_PIECE_BYTES", 150)
    words, places = ["é", "", "long" * 100, "nul\0", ""], np.array(places, np.int64)
    with closing(Database()) as database:
        table = scratch.ScratchTable(database, number="i8", word=Texts, blank=Texts)
        table.append(4, {"number": [1, 2, 3, 4], "word": Texts.of(words[:4])})
        table.append(1, {})
        offsets, data = table.take("word", places)
        assert [bytes(data[start:stop]).decode() for start, stop in pairwise(offsets)] == [words[i] for i in places]
        assert table.take("number", places).tolist() == [[1, 2, 3, 4, 0][i] for i in places]
        assert table.take("blank", places) is None
