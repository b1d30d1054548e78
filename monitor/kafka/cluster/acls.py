"""The least that each of calmon's commands must be allowed. Read, Write and Delete each imply Describe."""

from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

from confluent_kafka import KafkaError, TopicCollection
from confluent_kafka.admin import AdminClient

from monitor.kafka.cluster.clients import ACL_ADVICE, TIMEOUT_SECONDS, error_of
from monitor.kafka.cluster.topics import names
from monitor.settings import Settings

Role = Literal["worker", "viewer", "operator", "send", "export", "backup", "rebuild"]
ROLES: dict[Role, str] = {
    "worker": "calmon run and calmon doctor",
    "viewer": "calmon status, calmon stream list, and calmon calibrator list and show",
    "operator": "what a viewer runs, calmon accept, and the rest of calmon stream and calmon calibrator",
    "send": "calmon send",
    "export": "calmon export",
    "backup": "calmon backup",
    "rebuild": "calmon rebuild and calmon restore",
}


class Acl(NamedTuple):
    resource: Literal["topic", "group", "transactional-id"]
    name: str
    operations: tuple[str, ...]
    is_prefix: bool = False


def acls(settings: Settings, role: Role) -> list[Acl]:
    topics, prefix, inputs = names(settings), f"{settings.name}.", (settings.predictions, settings.outcomes)
    outputs = [] if settings.no_output else [settings.output]
    create = ("Create",) if settings.topics.create else ()
    worker = [
        *(Acl("topic", topic, ("Read",)) for topic in inputs),
        *(Acl("topic", topic, ("Write", "DescribeConfigs", *create)) for topic in outputs),
        Acl("topic", prefix, ("Read", "Write", "Delete", "DescribeConfigs", *create), is_prefix=True),
        Acl("group", prefix, ("Read",), is_prefix=True),
        Acl("transactional-id", prefix, ("Write",), is_prefix=True),
    ]
    # librdkafka looks up a consumer's group even where it joins none.
    reader = Acl("group", f"{prefix}reader", ("Describe",))
    viewer = [Acl("topic", topics.reports, ("Read",)), Acl("topic", topics.calibrators, ("Read",)), reader]
    return {
        "worker": worker,
        "viewer": viewer,
        "operator": [*viewer, Acl("topic", topics.sums, ("Write",)), Acl("topic", topics.calibrators, ("Write",))],
        "send": [Acl("topic", topic, ("Write",)) for topic in inputs],
        "export": [*(Acl("topic", topic, ("Read",)) for topic in (*inputs, *outputs)), reader],
        "backup": [
            *(Acl("topic", topic, ("Read",)) for topic in inputs),
            Acl("topic", prefix, ("Read",), is_prefix=True),
            Acl("group", prefix, ("Describe",), is_prefix=True),
        ],
        "rebuild": worker,
    }[role]


def worker_operations(settings: Settings) -> dict[str, set[str]]:
    """What a worker does on each topic that exists, for clusters that grant topic by topic."""
    topics = names(settings)
    needs = {topic: {"Read", "Write", "DescribeConfigs"} for topic in topics}
    for trimmed in (topics.rows, topics.join_changelog, topics.sums, topics.judge_changelog):
        needs[trimmed].add("Delete")
    for written in (topics.incidents, topics.rejected, *([] if settings.no_output else [settings.output])):
        needs[written] = {"Write", "DescribeConfigs"}
    return {settings.predictions: {"Read"}, settings.outcomes: {"Read"}} | needs


def describe_worker_topics(settings: Settings, admin: AdminClient) -> dict[str, Future[Any]]:
    asked = TopicCollection(list(worker_operations(settings)))
    return admin.describe_topics(asked, include_authorized_operations=True, request_timeout=TIMEOUT_SECONDS)


def denied_operations(settings: Settings, description: Any) -> set[str]:
    """Of those that a worker needs on a topic. Empty where the cluster does not say, as some hosted ones do not."""
    allowed = {operation.name.title().replace("_", "") for operation in description.authorized_operations or ()}
    return worker_operations(settings)[description.name] - allowed if allowed else set()


def first_denial(settings: Settings, admin: AdminClient) -> str | None:
    """A refused transaction does not say which of its topics was refused."""
    for topic, answer in describe_worker_topics(settings, admin).items():
        if (error := error_of(answer)) and error.code() == KafkaError._TIMED_OUT:
            break
        if not error and (denied := denied_operations(settings, answer.result())):
            return f"not allowed to {min(denied)} topic {topic}; {ACL_ADVICE}"
    return None
