"""Which parts of a stopped deployment's state are intact, and what they hold."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any

import msgspec
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from monitor.calibration.registry import Registry
from monitor.errors import StoredDataError
from monitor.join.batches import RowBatch, SumBatch
from monitor.join.shard import Shard
from monitor.judge.judge import Judge
from monitor.judge.salvage import from_published
from monitor.kafka.admin.state.manifest import Progress
from monitor.kafka.admin.state.places import Ends, ends_of, places_of
from monitor.kafka.cluster.offsets import Partition, offset_of
from monitor.kafka.cluster.tail import read_range, read_to_end
from monitor.kafka.cluster.topics import STAGES, names
from monitor.kafka.runtime.changelog import State
from monitor.kafka.runtime.positions import Place
from monitor.kafka.runtime.published import read_published
from monitor.kafka.runtime.start import Origins, Start, known_topic_ids
from monitor.report.document import Counts, Incident, Report
from monitor.settings import Duration, Settings
from monitor.storage import wire
from monitor.storage.log import Replay


@dataclass
class Survey:
    """`settings` has the step that the state was written with."""

    settings: Settings
    admin: AdminClient
    start: Start
    ids: dict[str, str]
    places: Origins = field(default_factory=dict)  # of the stages whose places are known
    damage: list[str] = field(default_factory=list)  # a line for each part
    has_lost_places: bool = False
    lost_logs: list[Partition] = field(default_factory=list)
    broken_queues: dict[Partition, int] = field(default_factory=dict)  # of rows and sums: where to read again from
    waiting: list[SumBatch] = field(default_factory=list)  # of each intact shard
    salvaged: list[SumBatch] = field(default_factory=list)  # from the published history, where the judge's log is lost
    report: Report = field(default_factory=lambda: Report(counts=Counts()))
    has_lost_calibrators: bool = False
    ends: Ends = field(default_factory=list)  # of topics that any worker or command would add to
    judge: Judge = field(init=False)  # with the sums that were on their way to it

    @property
    def pending(self) -> int:
        """How many forecasts wait in the intact shards."""
        return sum(sum_batch.counts.get("pending", 0) for sum_batch in self.waiting)

    @property
    def has_lost_judge(self) -> bool:
        return (names(self.settings).judge_changelog, 0) in self.lost_logs

    def is_current(self) -> bool:
        """Whether nothing has been committed since the survey began."""
        for topic, number, then in self.ends:
            end = offset_of(self.admin, (topic, number), latest=True)
            if any(read_range(self.settings, (topic, number), then, end)):
                return False
        return True

    def unread(self, stage: str, source: Partition, first: int, end: int) -> Iterator[Any]:
        """The batches in the queue of the join or the judge, with None for each that cannot be read."""
        for message in chain.from_iterable(read_range(self.settings, source, first, end)):
            try:
                yield wire.unpack(message.value() or b"", RowBatch if stage == "join" else SumBatch)
            except StoredDataError:
                yield None

    def open_incidents(self) -> list[tuple[str, Incident]]:
        """Each with its stream. They come from the incidents topic where the judge cannot say."""
        if not self.has_lost_judge:
            streams = self.judge.streams
            return [(name, opened) for name in streams for opened in streams[name].tracker.open_incidents]
        newest: dict[str, Incident] = {}
        for message in read_to_end(self.settings, names(self.settings).incidents):
            with suppress(msgspec.MsgspecError):
                incident = msgspec.json.decode(message.value() or b"", type=Incident)
                if incident.paged:
                    newest[(message.key() or b"").decode(errors="replace")] = incident
        return [(stream, incident) for stream, incident in newest.items() if incident.cleared_at is None]


def survey(settings: Settings, admin: AdminClient, start: Start, shards: int, progress: Progress) -> Survey:
    settings = replace(settings, time=replace(settings.time, step=Duration(start.step_ms)))
    found, topics = Survey(settings, admin, start, known_topic_ids(settings, admin)), names(settings)
    found.ends = ends_of(admin, (topics.control, topics.positions, topics.rows))
    if start.has_lost(topics.calibrators, found.ids):
        found.damage.append(f"topic {topics.calibrators} was deleted")
        found.has_lost_calibrators = True
    for stage in STAGES:
        try:
            found.places[stage] = places_of(settings, admin, start, stage)
        except StoredDataError:
            found.damage.append(f"the positions of stage {stage} are gone")
            found.has_lost_places = True
    if shards != start.shards:
        consequence = "the waiting forecasts are in the wrong ones"
        found.damage.append(f"topic {topics.rows} has gained partitions, so {consequence}")
    for number in range(shards):
        progress("Reading the state", number, shards + 1)
        source, log = (topics.rows, number), (topics.join_changelog, number)
        shard = _load(found, "join", source, log, partial(Shard, settings, number), is_usable=shards == start.shards)
        found.waiting += [shard.waiting()] if shard else []
        deque(_check_queue(found, "join", source), 0)
    _load_judge(found)
    return found


def _load_judge(found: Survey) -> None:
    settings, topics = found.settings, names(found.settings)
    new, source = partial(Judge, settings, Registry(), journal=False), (topics.sums, 0)
    reports = read_published(settings, topics.reports, topics.history)
    with suppress(StoredDataError):
        found.report = reports.report()
    judge = _load(found, "judge", source, (topics.judge_changelog, 0), new)
    if judge is None:
        with suppress(StoredDataError):
            found.salvaged = list(from_published(settings, found.report, reports.histories))
    found.judge = judge or new()
    for sum_batch in chain(found.salvaged, _check_queue(found, "judge", source)):
        if not sum_batch.order:
            found.judge.absorb(sum_batch, 0)


def _load(
    found: Survey, stage: str, source: Partition, log: Partition, new: Callable[[], State], is_usable: bool = True
) -> State | None:
    """A changelog's state, or None if it is lost. Either way the stage's place is made to agree."""
    first, end = (offset_of(found.admin, log, latest) for latest in (False, True))
    places, replay = found.places.setdefault(stage, {}), Replay(new)
    place = places.get(source)
    try:
        if is_usable:
            for message in chain.from_iterable(read_range(found.settings, log, first, end)):
                replay.take(message.key() or b"", message.value() or b"")
            replay.check_reaches(int(place.note or 0) if place else 0)
    except StoredDataError as error:
        found.damage.append(f"{log[0]}[{log[1]}] cannot be restored: {error}")
        is_usable = False
    if place and is_usable and replay.number > int(place.note or 0):
        found.damage.append(f"the latest position in {source[0]}[{source[1]}] is gone")
        place, found.has_lost_places = None, True
    # Stopped workers leave little unread, and to read any of it twice would double it.
    place = place or Place.after_all_commits(found.ids[source[0]], offset_of(found.admin, source, latest=True))
    places[source] = place._replace(note=str(replay.number) if is_usable and replay.number else "")
    if not is_usable:
        found.lost_logs.append(log)
        return None
    replay.state.loaded()
    return replay.state


def _check_queue(found: Survey, stage: str, source: Partition) -> Iterator[Any]:
    """The readable records that wait for a stage."""
    place, earliest = found.places[stage][source], offset_of(found.admin, source, latest=False)
    end = offset_of(found.admin, source, latest=True)
    is_whole = place.is_in(found.ids[source[0]]) and earliest <= place.offset <= end
    first = max(place.offset, earliest) if place.is_in(found.ids[source[0]]) else earliest
    for record in found.unread(stage, source, first, end):
        if record is None:
            is_whole = False
        else:
            yield record
    if not is_whole:
        found.damage.append(f"{source[0]}[{source[1]}] has lost records that were on their way to the {stage}")
        found.broken_queues[source] = first
