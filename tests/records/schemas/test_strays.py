"""Which records wait for the registry, and which are rejected."""

import json
from itertools import count
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer

from monitor.errors import UnavailableError, UsageError
from monitor.records.schemas import strays
from tests.records.schemas.reader import Reader
from tests.records.schemas.writers import avro_record, avro_writer
from tests.services.schema_registry import SchemaRegistry

FIELDS = {"run_id": "long", "predicted_probability": "double"}
RECORD = {"run_id": 1, "predicted_probability": 0.5, "note": "new"}
DAY = 86_400


@pytest.fixture
def world(monkeypatch):
    """A registry with two versions of the topic's schema, a record of each, and a clock that stands still."""
    with SchemaRegistry() as registry:
        registry.next_id = 100_001
        old = avro_writer(registry, avro_record("P", **FIELDS), topic="predictions")(RECORD)
        new = avro_writer(registry, avro_record("P", **FIELDS, note="string"), topic="predictions")(RECORD)
        reader = Reader(registry, "avro")
        world = SimpleNamespace(registry=registry, old=old, new=new, now=0, read=lambda *batch: reader(*batch)[2])
        monkeypatch.setattr(strays, "monotonic", lambda: world.now)
        yield world


def with_id(id_, value):
    return b"\0" + id_.to_bytes(4) + value[5:]


def distinct(value, number):
    """So many records like this one, each with a run_id of its own."""
    return [value[:5] + bytes([2 * i]) + value[6:] for i in range(number)]


def waits(world, batch, seconds, cause, headers=None):
    """The batch is held now, and still after so long."""
    for passed in (0, seconds):
        world.now += passed
        with pytest.raises(UnavailableError, match=cause):
            world.read(batch, headers and list(headers))


@pytest.mark.parametrize("id_", [0, 100_100, 2**31 - 1, 2**31])
def test_a_garbage_id_is_rejected_at_once_however_often_it_comes(world, id_):
    assert world.read([with_id(id_, world.old), world.old]) == ["undecodable", ""]
    for stray in distinct(with_id(id_, world.old), 12):
        assert world.read([stray]) + world.read([world.old]) == ["undecodable", ""]


def test_a_producer_of_a_minority_with_a_foreign_id_holds_nothing_up(world):
    batch = distinct(with_id(7_000_000, world.old), 20) + distinct(world.old, 20)
    assert world.read(batch) == ["undecodable"] * 20 + [""] * 20


def test_a_foreign_id_that_takes_over_the_topic_waits(world):
    world.read([world.old])
    waits(world, distinct(with_id(7_000_000, world.old), 10), DAY, "reject.ids=7000000")


@pytest.mark.parametrize("has_read", [False, True])
def test_one_record_waits_for_an_emptied_registry(world, has_read):
    world.read([world.old] * has_read)
    with world.registry.holding([]):
        waits(world, [world.new], DAY, "lost schema 100001" if has_read else "it is empty")
    assert world.read([world.new]) == [""]


@pytest.mark.parametrize("topic", ["predictions", "named-by-record"])
def test_one_record_waits_for_a_registry_that_finds_none_of_its_own_schemas(world, topic):
    reader = Reader(world.registry, "avro", predictions=topic)
    world.read, world.registry.hidden = (lambda *batch: reader(*batch)[2]), {100_001, 100_002}
    waits(world, [world.old], DAY, "lists schema 100002 and does not serve it")
    world.registry.hidden = set()
    assert world.read([world.old]) == [""]


def test_records_of_a_new_schema_wait_for_a_registry_that_is_behind(world):
    batch = [world.old] * 50 + distinct(world.new, 2)
    with world.registry.holding(world.registry.schemas[:1]):
        waits(world, batch, DAY, "has no schema 100002, which records in predictions name; it may be behind")
    assert not any(world.read(batch))


def test_the_next_id_of_a_registry_that_others_share_is_waited_for(world):
    world.registry.next_id = 500_000
    avro_writer(world.registry, avro_record("Another", **FIELDS))(RECORD)
    waits(world, [world.old, with_id(500_001, world.old)], 299, "has no schema 500001")


def test_a_guid_in_a_header_is_waited_for(world):
    headers, options = [[], None], {"schema.id.serializer": header_schema_id_serializer}
    batch = [avro_writer(world.registry, avro_record("G", **FIELDS), **options)(RECORD, headers[0]), world.old]
    with world.registry.holding(world.registry.schemas[:2]):
        waits(world, batch, 299, "has no schema", headers)
    assert world.read(batch, headers) == ["", ""]


@pytest.mark.parametrize(("id_", "seconds"), [(100_003, 300), (9_000_000, 30)])
def test_one_record_alone_cannot_hold_a_sound_registrys_topic_for_ever(world, id_, seconds):
    stray, second = distinct(with_id(id_, world.old), 2)
    waits(world, [stray], seconds - 1, f"has no schema {id_}")
    world.now += 1
    assert world.read([stray]) == world.read([stray]) == ["undecodable"]  # a batch may be read again
    waits(world, [second], DAY, f"has no schema {id_}")


@pytest.mark.parametrize("subject", ["predictions-value", "other-value"])
@pytest.mark.parametrize("id_", [5, 100_001])
def test_traffic_waits_for_the_right_registry(world, subject, id_):
    foreign = {"id": id_, "subject": subject, "schema": json.dumps(avro_record("X", a="boolean"))}
    with world.registry.holding([world.registry.schemas[0] | foreign]):
        waits(world, distinct(world.old, 10), DAY, "not the producers' registry")
    assert not any(world.read([world.old] * 10))


def test_a_damaged_first_record_of_the_topics_own_schema_is_rejected_at_once(world):
    assert world.read([world.new[:-1]]) == ["undecodable"]


def test_one_record_that_names_a_forbidden_schema_does_not_stop_the_stage(world):
    world.registry.forbidden = {100_002}
    waits(world, [world.new, world.old], 299, "denied operation Read")
    world.now += 1
    assert world.read([world.new, world.old]) == ["undecodable", ""]


def test_a_flood_of_garbage_ids_is_looked_up_over_several_tries(world, monkeypatch):
    monkeypatch.setattr(strays, "monotonic", count().__next__)
    batch = [with_id(10**6 + 100 * i, world.old) for i in range(25)] + [world.old]
    for _ in range(2):
        with pytest.raises(UnavailableError, match="still to be asked"):
            world.read([world.new, *batch])
    assert world.read([world.new, *batch]) == ["", *["undecodable"] * 25, ""]


def test_an_operator_can_give_up_on_an_id(world):
    read = Reader(world.registry, "avro", **{"schema_registry.reject.ids": "100003, 100004"})
    assert read(distinct(with_id(100_003, world.old), 20) + [world.old])[2] == ["undecodable"] * 20 + [""]
    with pytest.raises(UsageError, match="reject.ids: give schema ids"):
        Reader(world.registry, "avro", **{"schema_registry.reject.ids": "all"})
