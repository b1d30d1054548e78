import itertools

import numpy as np
import pytest

from monitor.calibration.audit_log import promotions
from monitor.calibration.orders import order, version_event
from monitor.calibration.registry import GATE, Event, Registry
from monitor.calibration.table import Curve
from monitor.errors import StoredDataError, UsageError

clock = itertools.count()


def level(value, action="fit", **options):
    curve = Curve.of_points(np.array([0, 1]), np.array([value, value]))
    return Event(action, next(clock), GATE if action == "fit" else "operator", curve=curve, **options).record("a/b")


def folded(*records, remember=None):
    registry = Registry(remember)
    for record in records:
        registry.apply(*record)
    return registry


def serving(registry, stream=None):
    version, table = registry.served("a/b", stream)
    return version, table(0.5)


def give(registry, action, version=None):
    record = order(registry.log("a/b"), action, version, "operator", next(clock)).record("a/b")
    registry.apply(*record)
    return record


def test_an_unknown_pool_is_served_raw():
    version, table = Registry().served("new")
    assert (version, table([0, 0.3, 1]).tolist()) == (0, [0, 0.3, 1])


@pytest.mark.parametrize("operator_first", [True, False])
def test_simultaneous_writers_both_get_a_version_and_the_operator_is_served(operator_first):
    fit, imported = level(0.1), level(0.2, "import")
    assert fit[0] != imported[0]
    registry = folded(*((imported, fit) if operator_first else (fit, imported)))
    assert serving(registry) == (1 if operator_first else 2, 0.2)
    assert {version_event(registry.log("a/b"), version).curve.table()(0.5) for version in (1, 2)} == {0.1, 0.2}


def test_records_seen_again_change_nothing():
    first, second = level(0.1), level(0.2)
    registry = folded(first, second, first, second, first)
    assert serving(registry) == (2, 0.2) and len(promotions(registry.log("a/b"))) == 2


def test_rollbacks_go_further_back_and_hold_until_unpinned():
    registry = folded(level(0.1), level(0.2), level(0.3))
    for expected in [(2, 0.2), (1, 0.1), (0, 0.5)]:
        give(registry, "rollback")
        registry.apply(*level(0.9))
        assert serving(registry) == expected
    with pytest.raises(UsageError, match="nothing to roll back"):
        give(registry, "rollback")
    give(registry, "unpin")
    assert serving(registry) == (0, 0.5)
    registry.apply(*level(0.7))
    assert serving(registry) == (7, 0.7)


def test_a_worker_that_remembers_nothing_follows_an_order_for_an_old_version():
    records = [level(value / 100) for value in range(1, 60)]
    worker = folded(*records, give(folded(*records), "pin", 3), remember=0)
    assert serving(worker) == (3, 0.03) and not promotions(worker.log("a/b"))


def test_a_proposal_is_served_once_promoted_and_does_not_pin():
    registry = folded(level(0.1, serve=False))
    assert serving(registry) == (0, 0.5) and registry.log("a/b").awaiting_approval
    give(registry, "promote")
    log = registry.log("a/b")
    assert serving(registry) == (1, 0.1) and not log.pinned and not log.awaiting_approval
    assert [entry.promoted_by for entry in promotions(log)] == [None, "operator"]
    with pytest.raises(UsageError, match="no version 5"):
        give(registry, "promote", 5)


def test_an_exempt_stream_is_served_raw():
    registry = folded(level(0.1, exempt=("odd",)))
    assert (serving(registry, "odd"), serving(registry, "usual")) == ((0, 0.5), (1, 0.1))


@pytest.mark.parametrize(("key", "value"), [(None, b"x"), (b"pool", b"x"), (level(0.1)[0], b"\x01junk")])
def test_a_foreign_record_is_an_error(key, value):
    with pytest.raises(StoredDataError):
        Registry().apply(key, value)
