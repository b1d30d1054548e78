"""Where each stage stands in what it reads. Every transaction writes that to the positions topic.

Consumer groups expire and get deleted, know topics only by name, and can answer with old offsets after a restart.
"""

import re
import time
from collections.abc import Collection, Generator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar, NamedTuple

from confluent_kafka.admin import AdminClient
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from monitor.kafka.cluster.offsets import Partition, offset_of
from monitor.kafka.cluster.tail import read_range
from monitor.kafka.cluster.topics import STAGES, names
from monitor.settings import Settings
from monitor.storage import wire

_RECENTLY_SECONDS = 5
_FIRST_LOOK_OFFSETS = 2000
_LOOK_GROWTH = 16


class Place(NamedTuple):
    """A committed position."""

    topic_id: str  # empty where it is not known
    offset: int  # of the next record
    note: str = ""  # the number of the newest record in the stage's changelog
    commits: int = 0  # rises with every transaction that carries this partition
    unread: int = 0  # how many records were known to lie beyond

    @classmethod
    def after_all_commits(cls, topic_id: str, offset: int, note: str = "") -> "Place":
        """For a place whose count of commits is not known. No count outruns the milliseconds."""
        return cls(topic_id, offset, note, commits=int(time.time() * 1000))

    def is_in(self, topic_id: str) -> bool:
        return self.topic_id in ("", topic_id)


Places = dict[Partition, Place]


@dataclass
class Position:
    """A position as a session moves it."""

    topic_id: str
    offset: int
    note: str = ""
    commits: int = 0
    unread: int = 0
    in_deleted_topic: Place | None = None  # where it stood in an earlier topic of this name
    stop: int | None = None  # records from here on are not this loop's
    at_end: bool = False  # nothing has been read since the partition's end was last reached
    reached_end_at: float = -_RECENTLY_SECONDS
    committed: tuple[int, str] | None = None
    _known_end: tuple[int, float] | None = None  # an offset, and when the partition ended there
    _last_end: int = 0

    @classmethod
    def at(cls, place: Place, topic_id: str) -> "Position":
        """Where to go on from, in the topic that has the name now."""
        if place.is_in(topic_id):
            return cls(topic_id, place.offset, place.note, place.commits, _last_end=place.offset + place.unread)
        return cls(topic_id, 0, place.note, place.commits, in_deleted_topic=place)

    def next_place(self) -> Place:
        """What the open transaction is to commit."""
        return Place(self.topic_id, self.offset, self.note, self.commits + 1, max(0, self._last_end - self.offset))

    def note_end(self, end: int) -> None:
        """A busy partition never signals its end, since no fetch comes back empty. Passing a recent end will do."""
        if self._known_end and self.offset >= self._known_end[0]:
            self.reached_end_at = max(self.reached_end_at, self._known_end[1])
            self._known_end = None
        if not self._known_end and end >= 0 and not self.at_end:  # or a backlog after a lull would pass for read
            self._known_end = end, time.monotonic()
        self._last_end = end if self.stop is None else 0  # a backlog was never promised
        self.unread = max(0, (end if self.stop is None else self.stop) - self.offset)

    @property
    def is_finished(self) -> bool:
        return self.stop is not None and self.offset >= self.stop

    @property
    def is_caught_up(self) -> bool:
        return self.at_end or self.is_finished or time.monotonic() - self.reached_end_at < _RECENTLY_SECONDS


class Positions(Struct, array_like=True):
    stored_as: ClassVar = "Positions"
    places: Places


def record(settings: Settings, stage: str, epoch: int, places: Places) -> tuple[str, bytes, bytes, int]:
    """Topic, value, key and partition. The key names the partitions, so compaction keeps the newest place of each."""
    key = f"{epoch}/{xxh3_64_hexdigest(repr(sorted(places)).encode())}".encode()
    return names(settings).positions, wire.pack(Positions(places)), key, STAGES.index(stage)


def _epoch_of(key: bytes | None) -> int | None:
    """None for a record that calmon did not write."""
    match = re.fullmatch(rb"(\d+)/[0-9a-f]{16}", key or b"")
    return int(match[1]) if match else None


def newest_epoch(settings: Settings, admin: AdminClient) -> int | None:
    """The epoch in which predictions were last served, if the positions topic tells."""
    partition = names(settings).positions, STAGES.index("calibrate")
    end = offset_of(admin, partition, latest=True)
    messages = chain.from_iterable(read_range(settings, partition, max(0, end - _FIRST_LOOK_OFFSETS), end))
    epochs = [epoch for message in messages if (epoch := _epoch_of(message.key())) is not None]
    return epochs[-1] if epochs else None


def read_places(
    settings: Settings, admin: AdminClient, stage: str, epoch: int, wanted: Collection[Partition]
) -> Generator[None, None, Places]:
    """The newest place of each wanted partition that has one, all as of one moment. It yields while it waits.

    They are nearly always among the last records, so it reads backwards in growing stretches.
    """
    partition = names(settings).positions, STAGES.index(stage)
    end, size = offset_of(admin, partition, latest=True), _FIRST_LOOK_OFFSETS
    places: Places = {}
    while end > 0:
        values: dict[bytes | None, bytes] = {}  # the newest for each key, oldest first
        for messages in read_range(settings, partition, first := max(0, end - size), end):
            for message in messages:
                values.pop(message.key(), None)
                values[message.key()] = message.value() or b""
            yield
        for key, value in reversed(values.items()):
            if _epoch_of(key) == epoch:
                places = wire.unpack(value, Positions).places | places
        if all(partition in places for partition in wanted):
            break
        end, size = first, size * _LOOK_GROWTH
    return places


def commit_key(stage: str, partition: Partition, commits: int) -> bytes:
    return f"{stage}/{partition[0]}/{partition[1]}/{commits}".encode()


def is_committed_by(key: bytes | None, places: Mapping[str, Places]) -> bool:
    """Whether a record with this key was written by the time that the stages stood at these places."""
    if not key:  # an operator wrote it, or format 1
        return True
    stage, topic, number, commits = key.decode().split("/")
    place = places[stage].get((topic, int(number)))
    return place is None or int(commits) <= place.commits
