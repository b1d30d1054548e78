import pytest
from confluent_kafka import Message

from monitor.kafka.tail import unread


@pytest.mark.parametrize(
    ("delivered", "kept"),
    [([], []), ([5, 6, 9], [5, 6, 9]), ([3, 4, 5], [5]), ([5, 6, 6, 8], [5, 6, 8]), ([5, 7, 2, 5, 7, 8], [5, 7, 8])],
)
def test_a_record_that_is_delivered_again_is_processed_once(delivered, kept):
    run = [Message(topic="t", partition=0, offset=offset) for offset in delivered]
    assert [message.offset() for message in unread(run, 5)] == kept
