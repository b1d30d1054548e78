"""A backup into an empty deployment. The control record is written last, and no worker starts before that."""

from contextlib import closing
from itertools import islice
from pathlib import Path

from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from monitor.errors import UsageError
from monitor.join.batches import Order, SumBatch
from monitor.kafka.admin.state.manifest import Manifest, Progress, Section, checked, section_name, sections
from monitor.kafka.admin.state.places import Ends, ends_of, existing_start, offsets_since, records_before, trim
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import offsets_of
from monitor.kafka.cluster.tail import read_to_end
from monitor.kafka.cluster.topics import ensure_topics, names
from monitor.kafka.cluster.writer import Writer
from monitor.kafka.runtime.positions import Place
from monitor.kafka.runtime.start import Start, first_start, known_topic_ids, places_at, write_start
from monitor.records.fields import SIDES
from monitor.settings import Settings
from monitor.storage import wire
from monitor.storage.archive import Archive

_APPEND_ONLY = ("calibrators", "incidents")  # they cannot be emptied, or have readers of the user's own


def restore(settings: Settings, path: Path, progress: Progress) -> tuple[Manifest, dict[str, int]]:
    """Safe to run again if it is interrupted. Also returns how many records of each input count as in the backup."""
    with closing(Archive(path)) as archive:
        manifest, sizes = verify(archive, progress)
        if manifest.step_ms != settings.time.step:
            raise UsageError(f"time.step is {manifest.step_ms}ms in the backup and {int(settings.time.step)}ms here")
        settings = replace(settings, topics=replace(settings.topics, partitions=manifest.shards))
        admin, topics = clients.connect(settings), names(settings)
        if (found := existing_start(settings, admin)) and found.unfinished != "restore":
            raise UsageError(f"a worker named {settings.name} has run on this cluster: restore under another --name")
        if (shards := ensure_topics(settings, admin).shards) != manifest.shards:
            raise UsageError(f"topic {topics.rows} has {shards} partitions, and the backup needs {manifest.shards}")
        present = {(topic, 0): _count_present(settings, archive, topic) for topic in _APPEND_ONLY}

        start = first_start(settings, admin, shards, known_topic_ids(settings, admin))
        start = replace(start, generation=found.generation + 1 if found else 0, learned_with=manifest.learned_with)
        write_start(settings, replace(start, unfinished="restore"))
        ends = ends_of(admin, (topics.rows, topics.join_changelog, topics.sums, topics.judge_changelog))
        trim(admin, ends)
        writer, done = Writer(settings), 0
        for section in sizes:
            for copy in islice(archive.copies(section_name(section)), present.get(section, 0), None):
                writer.send(getattr(topics, section[0]), copy.value, copy.key, section[1])
                progress("Writing", done := done + 1, sum(sizes.values()))
        writer.send(topics.sums, wire.pack(SumBatch(order=Order("republish"))))
        writer.finish()

    offsets = {getattr(settings, side): _resume_at(settings, admin, start, manifest, side) for side in SIDES}
    write_start(settings, _resumed(settings, start, manifest, offsets, ends))
    return manifest, {topic: records_before(admin, topic, offsets[topic]) for topic in offsets}


def verify(archive: Archive, progress: Progress) -> tuple[Manifest, dict[Section, int]]:
    """Read the whole file. Returns the number of records in each section."""
    with archive.reading():
        manifest, sizes = wire.unpack(archive.manifest, Manifest), {}
        for done, section in enumerate(in_all := sections(manifest.shards)):
            progress("Checking", done, len(in_all))
            sizes[section] = sum(1 for _ in checked(manifest, section, archive.copies(section_name(section))))
    return manifest, sizes


def _count_present(settings: Settings, archive: Archive, name: str) -> int:
    """How many of a section's records an interrupted restore has written. Others would renumber the calibrators."""
    topic, count = getattr(names(settings), name), 0
    copies = archive.copies(section_name((name, 0)))
    for message in read_to_end(settings, topic):
        copy = next(copies, None)
        if copy is None or (copy.key, copy.value) != (message.key(), message.value()):
            raise UsageError(f"topic {topic} holds records that are not in the backup: restore under another --name")
        count += 1
    return count


def _resume_at(settings: Settings, admin: AdminClient, start: Start, manifest: Manifest, side: str) -> list[int]:
    """The very offsets in the topic that was backed up, and the same Kafka time in any other, such as a mirror."""
    topic, then = getattr(settings, side), manifest.inputs.get((side, 0))
    if then is None or then.topic_id != start.topic_ids[topic]:
        return offsets_since(admin, topic, manifest.unread_from_ms.get(side, 0))
    numbers = range(len(offsets_of(admin, topic, latest=True)))
    return [manifest.inputs[side, number].offset if (side, number) in manifest.inputs else 0 for number in numbers]


def _resumed(settings: Settings, start: Start, manifest: Manifest, offsets: dict[str, list[int]], ends: Ends) -> Start:
    topics, ids, predictions, outcomes = names(settings), start.topic_ids, settings.predictions, settings.outcomes

    def with_notes(queue: str, notes: list[str]) -> dict[tuple[str, int], Place]:
        return {(topic, n): Place(ids[topic], end, notes[n]) for topic, n, end in ends if topic == queue}

    live_from = list(map(max, start.live_from, offsets[predictions]))
    origins = {
        "calibrate": places_at(predictions, live_from, ids),
        "intake": places_at(predictions, offsets[predictions], ids) | places_at(outcomes, offsets[outcomes], ids),
        "join": with_notes(topics.rows, manifest.join_notes),
        "judge": with_notes(topics.sums, [manifest.judge_note]),
    }
    generation = start.generation + 1
    return replace(start, generation=generation, origins=origins, live_from=live_from, promised_from=offsets)
