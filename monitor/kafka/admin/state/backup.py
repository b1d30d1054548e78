"""All of a deployment's state as of one cut, taken while its workers run.

The topics are copied to scratch files first, since workers trim them. Then the stages' places are read, from the last
stage to the first, so that all which a stage had read was written within the cut. The file gets each changelog up to
its stage's place, and what was on its way between the stages.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka import KafkaError, Message
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace

from monitor.errors import CalmonError, StoredDataError, UnavailableError, UsageError
from monitor.kafka.admin.state.manifest import Manifest, Progress, Section, checked, section_name, sections
from monitor.kafka.admin.state.places import places_of, read_so_far, required_start, unread_from_ms
from monitor.kafka.cluster import clients
from monitor.kafka.cluster.offsets import Partition, offset_of, topic_ids
from monitor.kafka.cluster.tail import Reader
from monitor.kafka.cluster.topics import names
from monitor.kafka.runtime.agreement import running_group
from monitor.kafka.runtime.gaps import check_calibrators
from monitor.kafka.runtime.positions import is_committed_by
from monitor.kafka.runtime.start import MEND, Origins, Start, check_finished
from monitor.settings import Settings
from monitor.storage import wire
from monitor.storage.archive import Copy, read_copies, write_archive, write_copy

_MOST_CUTS = 20
_READERS = {"rows": "join", "sums": "judge"}


def backup(settings: Settings, path: Path, progress: Progress) -> Manifest:
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a plain file")
    admin = clients.connect(settings)
    start = required_start(settings, admin)
    check_finished(start)
    check_calibrators(settings, start, topic_ids(settings, admin, [names(settings).calibrators]))
    if not start.topic_ids and running_group(settings, admin):
        raise CalmonError("workers of an earlier release are running: upgrade them or stop them, then back up")
    try:
        with (
            TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch,
            closing(_Copier(settings, admin, start.shards, Path(scratch), progress)) as copier,
        ):
            cut = _take_cut(settings, admin, start, copier)
            manifest = _manifest(settings, admin, start, cut)
            write_archive(path, Path(scratch), wire.pack(manifest), copier.within(cut, manifest))
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    return manifest


def _take_cut(settings: Settings, admin: AdminClient, start: Start, copier: "_Copier") -> Origins:
    incidents = names(settings).incidents, 0
    for _ in range(_MOST_CUTS):
        copier.catch_up()
        cut = {"judge": places_of(settings, admin, start, "judge")}
        copier.incidents_end = copier.reader.positions[incidents]
        if offset_of(admin, incidents, latest=True) > copier.incidents_end:
            continue  # nothing tells whether that incident is from before the judge's place
        cut |= {stage: places_of(settings, admin, start, stage) for stage in ("join", "intake", "calibrate")}
        # A shard may have obeyed a deletion that the judge sent after its own place, and would send again.
        if copier.catch_up() and all(is_committed_by(key, cut) for key in copier.deletion_keys):
            return cut
    raise UnavailableError("the state kept changing faster than it could be copied: try again under less load")


def _manifest(settings: Settings, admin: AdminClient, start: Start, cut: Origins) -> Manifest:
    topics, ids = names(settings), topic_ids(settings, admin, [start.predictions, start.outcomes])
    read = read_so_far(start, cut, ids)
    sides = {start.predictions: "predictions", start.outcomes: "outcomes"}
    at_ms, times = int(time.time() * 1000), unread_from_ms(settings, admin, read)
    return Manifest(
        at_ms=at_ms,
        name=settings.name,
        step_ms=start.step_ms,
        shards=start.shards,
        learned_with=start.learned_with,
        inputs={(sides[topic], number): place for (topic, number), place in read.items()},
        unread_from_ms={side: times.get(topic, at_ms) for topic, side in sides.items()},
        join_notes=[cut["join"][topics.rows, shard].note for shard in range(start.shards)],
        judge_note=cut["judge"][topics.sums, 0].note,
    )


class _Copier:
    """Follows every partition that holds state, into a scratch file for each."""

    def __init__(self, settings: Settings, admin: AdminClient, shards: int, folder: Path, progress: Progress) -> None:
        self._settings, self._admin, self._progress = settings, admin, progress
        topics = names(settings)
        self._sections: dict[Partition, Section] = {(getattr(topics, s[0]), s[1]): s for s in sections(shards)}
        self._files = {partition: open(folder / str(i), "w+b") for i, partition in enumerate(self._sections)}  # noqa: SIM115
        self._trimmed: set[Partition] = set()
        self.firsts = {partition: offset_of(admin, partition, latest=False) for partition in self._sections}
        self.incidents_end = 0  # the incidents from this offset on are after the cut
        self.deletion_keys: set[bytes] = set()  # of what the judge has written to the rows
        self.reader = Reader(settings, self.firsts, {"auto.offset.reset": "error"}, self._note_trim)

    def catch_up(self) -> bool:
        """Copy all that is there now. False if a worker trimmed some of it first, and that copy began again."""
        ends = {partition: offset_of(self._admin, partition, latest=True) for partition in self._sections}
        is_unbroken = True
        for runs in self.reader.read_while(lambda: self.reader.short_of(ends)):
            for partition, run in runs.items():
                self._copy(partition, run)
            while self._trimmed:
                self._begin_again(self._trimmed.pop())
                is_unbroken = False
            done = sum(min(end, self.reader.positions[p]) - self.firsts[p] for p, end in ends.items())
            self._progress("Reading", done, sum(end - self.firsts[p] for p, end in ends.items()))
        return is_unbroken

    def within(self, cut: Origins, manifest: Manifest) -> Iterator[tuple[str, Iterator[Copy]]]:
        for done, (partition, section) in enumerate(self._sections.items()):
            self._progress("Writing", done, len(self._sections))
            yield section_name(section), self._section(partition, cut, manifest)

    def close(self) -> None:
        self.reader.close()
        for file in self._files.values():
            file.close()

    def _section(self, partition: Partition, cut: Origins, manifest: Manifest) -> Iterator[Copy]:
        section, file = self._sections[partition], self._files[partition]
        file.seek(0)
        copies = read_copies(file)
        if section[0] == "incidents":
            copies = (copy for copy in copies if copy.offset < self.incidents_end)
        try:
            if stage := _READERS.get(section[0]):
                place, ids = cut[stage][partition], topic_ids(self._settings, self._admin, partition[:1])
                if self.firsts[partition] > place.offset or not place.is_in(ids[partition[0]]):
                    raise StoredDataError("records that had not been read are gone")
                unread = (copy for copy in copies if copy.offset >= place.offset and is_committed_by(copy.key, cut))
                copies = (replace(copy, key=None) for copy in unread)
            yield from checked(manifest, section, copies)
        except StoredDataError as error:
            raise StoredDataError(f"cannot back up {partition[0]}[{partition[1]}]: {error}; {MEND}") from None

    def _copy(self, partition: Partition, run: list[Message]) -> None:
        for message in run:
            write_copy(self._files[partition], Copy(message.offset() or 0, message.key(), message.value()))
            if self._sections[partition][0] == "rows" and (key := message.key() or b"").startswith(b"judge/"):
                self.deletion_keys.add(key)

    def _note_trim(self, notice: Message) -> None:
        if (error := notice.error()) and error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._trimmed.add((notice.topic() or "", notice.partition() or 0))

    def _begin_again(self, partition: Partition) -> None:
        self.firsts[partition] = offset_of(self._admin, partition, latest=False)
        self._files[partition].seek(0)
        self._files[partition].truncate()
        self.reader.seek({partition: self.firsts[partition]})
