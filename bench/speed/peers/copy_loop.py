"""The floor for any Python job: copy both inputs to one topic in transactions, and look at nothing."""

import sys

from confluent_kafka import Consumer, Producer

brokers, name, predictions, outcomes, output = sys.argv[1:6]
consumer = Consumer(
    {
        "bootstrap.servers": brokers,
        "group.id": name,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "isolation.level": "read_committed",
        "fetch.queue.backoff.ms": 10,
    }
)
producer = Producer({"bootstrap.servers": brokers, "transactional.id": name, "delivery.report.only.error": True})
producer.init_transactions()
consumer.subscribe([predictions, outcomes])
while True:
    if messages := consumer.consume(20_000, 0.1):
        producer.begin_transaction()
        for message in messages:
            producer.produce(output, message.value(), message.key())
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.commit_transaction()
