"""What a backup holds, and the checks that it is whole."""

from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from msgspec import Struct

from monitor.kafka.runtime.positions import Places
from monitor.storage import wire
from monitor.storage.archive import Copy
from monitor.storage.log import Replay

Section = tuple[str, int]  # one of `topics.Names`' fields, and a partition
Progress = Callable[[str, int, int], None]  # what is being done, how much of it so far, and how much in all


class Manifest(Struct):
    stored_as: ClassVar = "Manifest"
    at_ms: int
    name: str
    step_ms: int
    shards: int
    learned_with: dict[str, str]
    inputs: Places  # by side and partition: the state has all records before these
    unread_from_ms: dict[str, int]  # the same as Kafka times, for topics with other offsets
    join_notes: list[str]  # the number of the last record of each changelog
    judge_note: str


def sections(shards: int) -> list[Section]:
    by_shard = [(topic, shard) for topic in ("join_changelog", "rows") for shard in range(shards)]
    return [("calibrators", 0), ("incidents", 0), ("judge_changelog", 0), ("sums", 0), *by_shard]


def section_name(section: Section) -> str:
    return f"{section[0]}/{section[1]}"


class _Checksums:
    """Stands in for a stage's state, to check a changelog without the memory that loading it takes."""

    nbytes = 0

    def load(self, record: bytes) -> None:
        wire.checked(record)


def checked(manifest: Manifest, section: Section, copies: Iterable[Copy]) -> Iterator[Copy]:
    """A section's records, as far as the manifest says that it goes. A StoredDataError says that it is not whole."""
    topic, number = section
    if not topic.endswith("changelog"):
        for copy in copies:
            if topic != "incidents" and copy.value is not None:
                wire.checked(copy.value)
            yield copy
        return
    last = int((manifest.judge_note if topic == "judge_changelog" else manifest.join_notes[number]) or 0)
    replay = Replay(_Checksums)
    for copy in copies:
        if replay.number < last:
            replay.take(copy.key or b"", copy.value or b"")
            yield copy
    replay.check_reaches(last)
