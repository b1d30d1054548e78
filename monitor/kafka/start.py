"""The control record: where a deployment began, on which topics, and under which settings."""

import time
from collections.abc import Mapping
from typing import ClassVar, Literal

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec import Struct
from msgspec.structs import replace

from monitor.errors import CalmonError, StoredDataError, UnavailableError, UsageError
from monitor.kafka import clients
from monitor.kafka.agreement import check_agreement, differences, reading_settings, running_group, shared_settings
from monitor.kafka.offsets import Partition, offsets_of, topic_ids
from monitor.kafka.positions import Place, TopicCheckpoints, by_partition, by_topic
from monitor.kafka.tail import read_to_end
from monitor.kafka.topics import Layout, names
from monitor.settings import Settings
from monitor.storage import wire

MEND = "stop every worker and run `calmon rebuild`"
Origins = dict[str, dict[Partition, Place]]  # by stage


class Start(Struct):
    """Of the records with the highest generation, the first stands, so workers that start together agree."""

    stored_as: ClassVar = "Start"
    generation: int
    epoch: int  # a rebuild or a restore begins a new one, in which the stages start from `origins`
    at_ms: int
    step_ms: int
    shards: int
    predictions: str
    outcomes: str
    topic_ids: dict[str, str]
    origins: dict[str, dict[str, TopicCheckpoints]]  # by stage and topic
    live_from: list[int]  # by partition: earlier predictions are a backlog, to learn from and not to emit
    promised_from: dict[str, list[int]]  # earlier records were there at the first start, and are not missed if they go
    is_from_format_1: bool = False  # whose workers keep their positions only in the groups
    agreed: dict[str, str] = {}  # the settings that the workers share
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
        return offsets[number] if number < len(offsets) and self.topic_ids.get(topic, topic_id) == topic_id else 0

    def needs_groups(self, settings: Settings, ids: Mapping[str, str]) -> bool:
        """Whether the groups may know of commits that the positions topic does not."""
        topic = names(settings).positions
        return self.is_from_format_1 or self.topic_ids.get(topic) != ids.get(topic)

    def place(
        self, settings: Settings, stage: str, in_group: TopicPartition, stored: Place | None, ids: Mapping[str, str]
    ) -> Place:
        """Where a stage last stood, given its group's offset and its newest record in the positions topic."""
        topic, number = in_group.topic, in_group.partition
        origin = by_partition(self.origins[stage]).get((topic, number))
        place = stored or origin or Place(ids.get(topic, ""), 0)
        if not self.needs_groups(settings, ids) or not place.is_in(ids.get(topic, "")):
            return place
        if in_group.offset < 0 and origin and not stored:
            raise StoredDataError(f"the position in {topic}[{number}] has expired or was deleted: {MEND}")
        note = in_group.metadata or ""
        if (in_group.offset, int(note or 0)) > (place.offset, int(place.note or 0)):
            return place._replace(offset=in_group.offset, note=note, unread=0)
        return place


def read_start(settings: Settings) -> Start | None:
    starts = [wire.unpack(message.value() or b"", Start) for message in read_to_end(settings, names(settings).control)]
    return max(starts, key=lambda start: start.generation, default=None)


def write_start(settings: Settings, start: Start) -> None:
    clients.send_now(settings, names(settings).control, wire.pack(start))


def ensure_start(settings: Settings, admin: AdminClient, layout: Layout) -> Start:
    """The record that this worker may run under. It writes one where there is none, or its settings are new."""
    while True:
        start = read_start(settings)
        if start is None:
            ids = known_topic_ids(settings, admin) if layout.trims else {}
            write_start(settings, first_start(settings, admin, layout.shards, ids))
            continue
        check_start(settings, admin, start, layout.shards)
        ours = shared_settings(settings)
        if start.agreed == ours and settings.rollout in ("", start.rollout):
            return start
        if not start.topic_ids and layout.trims:
            start = _with_ids(start, known_topic_ids(settings, admin))
        start = replace(start, generation=start.generation + 1, agreed=ours, rollout=settings.rollout)
        write_start(settings, replace(start, learned_with=start.learned_with or reading_settings(settings)))


def check_start(settings: Settings, admin: AdminClient, start: Start, shards: int) -> None:
    """Refuse settings that the stored state cannot go on under, or that differ from running workers'."""
    check_finished(start)
    fixed = {
        "time.step": (f"{start.step_ms}ms", f"{int(settings.time.step)}ms"),
        "the predictions topic": (start.predictions, settings.predictions),
        "the outcomes topic": (start.outcomes, settings.outcomes),
        f"the partition count of {names(settings).rows}": (start.shards, shards),
    }
    for what, (then, now) in fixed.items():
        if then != now:
            raise UsageError(f"{what} was {then} when {settings.name} first ran and is {now} now: undo that, or {MEND}")
    if differences(start.agreed, shared_settings(settings)) and running_group(settings, admin):
        check_agreement(settings, start)


def check_still_current(settings: Settings, start: Start) -> None:
    """While a worker was out of its groups, others may have begun with other settings, or a rebuild been run."""
    newest = read_start(settings) or start
    if newest.epoch != start.epoch:
        raise CalmonError(f"{settings.name} has been rebuilt since this worker started: start it again")
    check_agreement(settings, newest)


def check_finished(start: Start) -> None:
    if start.unfinished:
        raise UnavailableError(f"`calmon {start.unfinished}` has not finished; if it was interrupted, run it again")


def known_topic_ids(settings: Settings, admin: AdminClient) -> dict[str, str]:
    topics = names(settings)
    return topic_ids(
        settings, admin, (settings.predictions, settings.outcomes, topics.rows, topics.sums, topics.positions)
    )


def _with_ids(start: Start, ids: dict[str, str]) -> Start:
    origins = {
        stage: {topic: replace(checkpoints, topic_id=ids.get(topic, "")) for topic, checkpoints in topics.items()}
        for stage, topics in start.origins.items()
    }
    return replace(start, topic_ids=ids, origins=origins)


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
        epoch=0,
        at_ms=int(time.time() * 1000),
        step_ms=int(settings.time.step),
        shards=shards,
        predictions=predictions,
        outcomes=outcomes,
        topic_ids=ids,
        origins=stored_origins(origins),
        live_from=live_from,
        promised_from={predictions: live_from, outcomes: outcomes_end},
        agreed=shared_settings(settings),
        rollout=settings.rollout,
        learned_with=reading_settings(settings),
    )


def places_at(topic: str, offsets: list[int], ids: Mapping[str, str]) -> dict[Partition, Place]:
    return {(topic, number): Place(ids.get(topic, ""), offset) for number, offset in enumerate(offsets)}


def stored_origins(origins: Origins) -> dict[str, dict[str, TopicCheckpoints]]:
    return {stage: by_topic(places) for stage, places in origins.items()}
