"""The control record: where a deployment began, on which topics, and under which settings."""

import time
from collections.abc import Generator, Mapping
from itertools import chain
from typing import ClassVar, Literal

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec import Struct

from monitor.errors import StoredDataError, UnavailableError
from monitor.kafka.cluster.offsets import Partition, offset_of, offsets_of, topic_ids
from monitor.kafka.cluster.tail import read_range
from monitor.kafka.cluster.topics import names, partition_counts
from monitor.kafka.cluster.writer import send_now
from monitor.kafka.runtime.agreement import reading_settings, shared_settings
from monitor.kafka.runtime.positions import Place, Places, read_places
from monitor.settings import Settings
from monitor.storage import wire

MEND = "stop every worker and run `calmon rebuild`"
Origins = dict[str, Places]  # by stage


class Start(Struct):
    """Of the records with the highest generation, the first stands, so workers that start together agree."""

    stored_as: ClassVar = "Start"
    generation: int
    epoch: int  # when the first start, rebuild or restore was, in ms. Positions of other epochs do not count
    step_ms: int
    shards: int
    predictions: str
    outcomes: str
    topic_ids: dict[str, str]
    origins: Origins
    live_from: list[int]  # by partition: earlier predictions are a backlog, to learn from and not to emit
    promised_from: dict[str, list[int]]  # earlier records were there at the first start, and are not missed if they go
    relies_on_groups: bool = False  # some commits are only there, as all were under format 1
    agreed: dict[str, str] = {}  # the settings that the workers share, or empty where they are not known
    rollout: str = ""
    learned_with: dict[str, str] = {}  # the settings by which the first records were read
    unfinished: Literal["rebuild", "restore"] | None = None  # no worker starts meanwhile
    trims: list[tuple[str, int, int]] = []  # what an unfinished rebuild has yet to delete: topic, partition, offset

    def backlog_end(self, number: int, topic_id: str) -> int:
        return self._in_first_topic(self.live_from, (self.predictions, number), topic_id)

    def first_promised(self, partition: Partition, topic_id: str) -> int:
        return self._in_first_topic(self.promised_from[partition[0]], partition, topic_id)

    def _in_first_topic(self, offsets: list[int], partition: Partition, topic_id: str) -> int:
        """0 for a partition that has been added since, or whose topic has been made again."""
        topic, number = partition
        return offsets[number] if number < len(offsets) and not self.has_lost(topic, {topic: topic_id}) else 0

    def needs_groups(self, settings: Settings, ids: Mapping[str, str]) -> bool:
        """Whether the groups may know of commits that the positions topic does not."""
        topic = names(settings).positions
        return self.relies_on_groups or self.topic_ids.get(topic) != ids.get(topic)

    def places(
        self, settings: Settings, admin: AdminClient, stage: str, in_group: list[TopicPartition], ids: Mapping[str, str]
    ) -> Generator[None, None, Places]:
        """Where a stage last stood in these partitions, given its group's offsets. It yields while it waits.

        Ask the group first: a commit that comes in between must not look like one that the positions topic lacks.
        """
        wanted = {(at.topic, at.partition): at for at in in_group}
        stored: Places = {}
        if names(settings).positions in ids:
            stored = yield from read_places(settings, admin, stage, self.epoch, wanted)
        return {key: self._place(settings, stage, at, stored.get(key), ids) for key, at in wanted.items()}

    def _place(
        self, settings: Settings, stage: str, in_group: TopicPartition, stored: Place | None, ids: Mapping[str, str]
    ) -> Place:
        topic, number = in_group.topic, in_group.partition
        origin = self.origins[stage].get((topic, number))
        topic_id = ids.get(topic, "")
        place = stored or origin or Place(topic_id, 0)
        if not self.needs_groups(settings, ids):
            return place
        by_group = Place.after_all_commits(topic_id, in_group.offset, in_group.metadata or "")
        if stored:
            is_behind = (stored.offset, int(stored.note or 0)) < (by_group.offset, int(by_group.note or 0))
            return by_group if is_behind and stored.is_in(topic_id) else stored
        if in_group.offset >= 0:  # in this very topic, since Kafka drops a group's offsets with their topic
            return by_group
        if origin and origin.is_in(topic_id):
            raise StoredDataError(f"the position in {topic}[{number}] has expired or was deleted: {MEND}")
        return place._replace(commits=by_group.commits)

    def has_lost(self, topic: str, ids: Mapping[str, str]) -> bool:
        """Whether this topic has been deleted since."""
        return topic in self.topic_ids and self.topic_ids[topic] != ids.get(topic)


def read_start(settings: Settings, admin: AdminClient) -> Start | None:
    """It waits for a rebuild's open transaction, which may yet commit a newer one."""
    control = names(settings).control, 0
    messages = chain.from_iterable(read_range(settings, control, 0, offset_of(admin, control, latest=True)))
    starts = [wire.unpack(message.value() or b"", Start) for message in messages]
    return max(starts, key=lambda start: start.generation, default=None)


def write_start(settings: Settings, start: Start) -> None:
    send_now(settings, names(settings).control, wire.pack(start))


def check_finished(start: Start) -> None:
    if start.unfinished:
        raise UnavailableError(f"`calmon {start.unfinished}` has not finished; if it was interrupted, run it again")


def has_state(settings: Settings, admin: AdminClient) -> bool:
    """Whether a judge has worked under this name, whatever has become of the control record."""
    log = names(settings).judge_changelog
    return bool(partition_counts(admin, settings, [log]) and offset_of(admin, (log, 0), latest=True))


def known_topic_ids(settings: Settings, admin: AdminClient) -> dict[str, str]:
    topics = names(settings)
    own = (topics.rows, topics.sums, topics.positions, topics.calibrators)
    return topic_ids(settings, admin, (settings.predictions, settings.outcomes, *own))


def first_start(settings: Settings, admin: AdminClient, shards: int, ids: dict[str, str]) -> Start:
    """Learn from all that the inputs hold, and serve as `emit_from` says."""
    topics, predictions, outcomes = names(settings), settings.predictions, settings.outcomes
    live_from = offsets_of(admin, predictions, latest=settings.emit_from == "latest")
    outcomes_end = offsets_of(admin, outcomes, latest=True)
    origins = {
        "calibrate": places_at(predictions, live_from, ids),
        # From 0 and not the first offset, so that the intake sees where earlier outcomes are gone.
        "intake": places_at(predictions, [0] * len(live_from), ids) | places_at(outcomes, [0] * len(outcomes_end), ids),
        "join": places_at(topics.rows, offsets_of(admin, topics.rows, latest=False), ids),
        "judge": places_at(topics.sums, offsets_of(admin, topics.sums, latest=False), ids),
    }
    return Start(
        generation=0,
        epoch=int(time.time() * 1000),
        step_ms=int(settings.time.step),
        shards=shards,
        predictions=predictions,
        outcomes=outcomes,
        topic_ids=ids,
        origins=origins,
        live_from=live_from,
        promised_from={predictions: live_from, outcomes: outcomes_end},
        agreed=shared_settings(settings),
        rollout=settings.rollout,
        learned_with=reading_settings(settings),
    )


def places_at(topic: str, offsets: list[int], ids: Mapping[str, str]) -> Places:
    return {(topic, n): Place.after_all_commits(ids.get(topic, ""), offset) for n, offset in enumerate(offsets)}
