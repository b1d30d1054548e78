"""What the faults ask of the cluster, tried until it answers: a broker may only just have come back."""

from contextlib import closing

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.services.support import wait_until

ANSWER_SECONDS = 30


class Admin:
    def __init__(self, deployment, patience_seconds):
        self._deployment, self._patience_seconds = deployment, patience_seconds

    def ends(self, topic, records):
        """Where each partition ends, once they add up to all the records that the topic was sent."""

        def all_there():
            ends = {number: end for number, (_, end) in enumerate(self._deployment.watermarks(topic))}
            return ends if sum(ends.values()) == records else None

        return self._until(all_there, f"{records} records in {topic}")

    def wait_for_offsets(self, stage, topic, condition, meanwhile):
        """Until the offsets that a stage has committed in a topic, by partition, meet the condition."""
        offsets = {}

        def is_met():
            meanwhile()
            offsets.clear()
            offsets.update({at.partition: at.offset for at in self._deployment.committed(stage) if at.topic == topic})
            return condition(offsets)

        self._until(is_met, lambda: f"stage {stage} to move on in {topic} from {offsets}")

    def wait_for_groups(self, condition, what):
        """Until the number of members of each group meets the condition."""

        def is_met():
            admin, ours = self._deployment.admin, self._deployment.groups.values()
            groups = [group.group_id for group in admin.list_consumer_groups().result(ANSWER_SECONDS).valid]
            if not (groups := [group for group in groups if group in ours]):  # a restarted broker is still loading them
                return False
            answers = admin.describe_consumer_groups(groups).values()
            return all(condition(len(answer.result(ANSWER_SECONDS).members)) for answer in answers)

        self.reconnect()
        self._until(is_met, what)

    def wait_for_replicas(self):
        def all_in_sync():
            topics = self._deployment.admin.list_topics(timeout=ANSWER_SECONDS).topics.values()
            return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())

        self._until(all_in_sync, "the broker to catch up")

    def remove_records(self, topic, starts, stops):
        """Delete all that is before `stops`. Returns the values from `starts` on. Both are offsets by partition."""
        values = {(number, offset): None for number, stop in stops.items() for offset in range(starts[number], stop)}

        def all_read():
            for message in reader.consume(1000, 0.1):
                if not message.error() and (message.partition(), message.offset()) in values:
                    values[message.partition(), message.offset()] = message.value().decode()
            return all(values.values())

        with closing(self._deployment.consumer(topic)) as reader:
            reader.assign([TopicPartition(topic, number, starts[number]) for number in stops])
            self._until(all_read, f"the unread records of {topic}")
        self._until(lambda: self._deployment.delete_records(topic, stops) or True, f"records to leave {topic}")
        return list(values.values())

    def delete_groups(self):
        """Kafka refuses until it has dropped the last member."""
        for group in self._deployment.groups.values():
            self._request("delete_consumer_groups", group, done_before=KafkaError.GROUP_ID_NOT_FOUND)

    def delete_topic(self, topic):
        self._request("delete_topics", topic, done_before=KafkaError.UNKNOWN_TOPIC_OR_PART)

    def create_topic(self, topic, partitions):
        """A worker may have been first, with its output topic."""
        self._request("create_topics", NewTopic(topic, partitions), done_before=KafkaError.TOPIC_ALREADY_EXISTS)
        self._until(lambda: self._deployment.watermarks(topic) == [(0, 0)] * partitions, f"an empty topic {topic}")

    def _request(self, method, subject, done_before):
        """An attempt that timed out may yet have worked. The next then gets the error `done_before`."""

        def is_done():
            (answer,) = getattr(self._deployment.admin, method)([subject], request_timeout=ANSWER_SECONDS).values()
            if (failure := answer.exception(ANSWER_SECONDS)) and failure.args[0].code() != done_before:
                raise failure
            return True

        self._until(is_done, f"{method} {subject}")

    def _until(self, condition, what):
        failures = []

        def attempt():
            try:
                return condition()
            except (KafkaException, TimeoutError) as failure:
                failures.append(failure)
                self.reconnect()
                return None

        def described():
            return f"{what() if callable(what) else what}; the last errors were {failures[-3:]}"

        return wait_until(attempt, self._patience_seconds, described, 0.2)

    def reconnect(self):
        """A client that saw a broker restart may hang, or go on asking an old leader."""
        self._deployment.admin = AdminClient(self._deployment.client)
