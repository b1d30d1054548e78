"""The live classes must write what the newest format says. To change one, see "Formats" in docs/design.md."""

from functools import partial
from importlib import import_module
from pkgutil import walk_packages

import msgspec
import numpy as np
import pytest
from msgspec import inspect

import monitor
from monitor.errors import StoredDataError
from monitor.records.rows import FORECAST, OUTCOME
from monitor.storage import format2, log, wire
from monitor.storage.migrations import MIGRATIONS, SHAPES
from monitor.sums.bins import BINS, DELAY_BUCKETS
from monitor.sums.history import FIELDS


def live_classes():
    for module in walk_packages(monitor.__path__, "monitor."):
        if not module.name.endswith("__main__"):
            classes = (item for item in vars(import_module(module.name)).values() if issubclass(type(item), type))
            yield from (kind for kind in classes if hasattr(kind, "stored_as"))


def outline(kind):
    """What decides a type's bytes."""
    if isinstance(kind, inspect.StructType):
        return kind.tag, [(None if kind.array_like else f.encode_name, outline(f.type)) for f in kind.fields]
    if isinstance(kind, inspect.NamedTupleType):
        return "TupleType", [[outline(field.type) for field in kind.fields]]
    if isinstance(kind, inspect.CustomType):
        return kind.cls
    if isinstance(kind, inspect.Type):
        return type(kind).__name__, [outline(part) for part in msgspec.structs.astuple(kind) if part is not None]
    return list(map(outline, kind)) if isinstance(kind, tuple) else kind


def test_each_stored_class_has_the_shape_of_the_newest_format():
    live = {kind.stored_as: kind for kind in live_classes()}
    assert live.keys() == SHAPES[wire.FORMAT].keys()
    for name, kind in live.items():
        assert outline(inspect.type_info(kind)) == outline(inspect.type_info(SHAPES[wire.FORMAT][name])), name


def test_the_arrays_are_laid_out_as_the_newest_format_says():
    assert (FORECAST.descr, OUTCOME.descr, FIELDS) == (format2.FORECAST_ROW, format2.OUTCOME_ROW, format2.SUMS)
    assert (BINS, DELAY_BUCKETS) == (format2.BINS, format2.DELAY_BUCKETS)


def test_a_shape_that_changed_has_a_migration():
    assert list(SHAPES) == list(range(1, wire.FORMAT + 1))
    for older in range(1, wire.FORMAT):
        changed = {name for name, shape in SHAPES[older].items() if shape is not SHAPES[older + 1][name]}
        assert changed <= MIGRATIONS[older].keys()


class Lines:
    nbytes = 0

    def __init__(self):
        self.lines = []

    def load(self, record):
        self.lines.append(record)


def records(*entries):
    written = []
    for kind, value in entries:
        written += log.records_of(kind, value, len(written) + 1)
    return written


def replayed(written, last):
    replay = log.Replay(Lines)
    for key, value in written:
        replay.take(key, value)
    replay.check_reaches(last)
    return replay.state.lines


def test_a_changelog_is_whole_from_its_first_record_or_a_complete_snapshot():
    large = np.random.default_rng(0).bytes(2 * wire.RECORD_BYTES + 1)
    snapshot = [(log.SNAPSHOT_BEGINS, b""), (log.SNAPSHOT_PART, large), (log.SNAPSHOT_ENDS, b"")]
    written = records((log.CHANGE, b"a"), *snapshot, (log.CHANGE, b"b"), *snapshot[:2], (log.CHANGE, b"c"))
    replay = partial(replayed, last=len(written))

    assert replay(written) == replay(written[1:]) == [large, b"b", b"c"]
    for damaged in (written[2:], written[:-1], written[:3] + written[4:], []):
        with pytest.raises(StoredDataError):
            replay(damaged)
