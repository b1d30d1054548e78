from contextlib import closing

import pytest
from confluent_kafka import Message, Producer

from monitor.kafka.cluster.tail import Tail, read_topic, unread
from monitor.settings import load_settings
from tests.services.support import wait_until


@pytest.mark.parametrize(
    ("delivered", "kept"),
    [([], []), ([5, 6, 9], [5, 6, 9]), ([3, 4, 5], [5]), ([5, 6, 6, 8], [5, 6, 8]), ([5, 7, 2, 5, 7, 8], [5, 7, 8])],
)
def test_a_record_that_is_delivered_again_is_processed_once(delivered, kept):
    run = [Message(topic="t", partition=0, offset=offset) for offset in delivered]
    assert [message.offset() for message in unread(run, 5)] == kept


def test_a_topic_that_is_written_without_pause_is_read_to_an_end(deployment):
    deployment.create_topic(topic := f"{deployment.name}.busy")
    deployment.produce(topic, [b"x"] * 100)
    producer, records = Producer(deployment.client), []
    with closing(Tail(load_settings({"brokers": deployment.address}), topic, wait_ms=20_000)) as tail:

        def has_reached_end():
            producer.produce(topic, b"y")
            records.extend(tail.poll(0.02))
            return tail.has_reached_end

        wait_until(has_reached_end, 15, interval=0)
    assert len(records) >= 100


def test_a_users_topic_is_read_from_its_earliest_record_to_the_end_given_or_an_open_transaction(deployment):
    deployment.create_topic(topic := f"{deployment.name}.users", 2)
    for partition in (0, 1):
        deployment.produce(topic, [b"x"] * 4, partition=partition)
    deployment.delete_records(topic, {0: 1})
    producer = Producer(deployment.client | {"transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, b"open", partition=1)
    producer.flush()
    batches = read_topic(load_settings({"brokers": deployment.address}), topic, ends=[3, 5])
    found = [(number, message.offset()) for runs in batches for number, run in runs.items() for message in run]
    assert sorted(found) == [(0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3)]
    producer.abort_transaction()
