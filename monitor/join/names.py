"""What operators have done to the streams' names: renamed some, and deleted others."""

from collections.abc import Container, Iterable
from fnmatch import fnmatchcase

from msgspec import Struct
from xxhash import xxh3_64_intdigest


def matches(pattern: str, stream: str) -> bool:
    """A shell pattern, or the very name, which may itself hold `[` or `*`."""
    return stream == pattern or fnmatchcase(stream, pattern)


class Deletion(Struct):
    """From the judge to the shards: drop the forecasts under these names, and answer with `number`."""

    number: int
    pattern: str
    exceptions: set[int]  # names for which the pattern is wrong, as hashes, so that all streams fit in one record
    shards: set[int]  # that have yet to answer, and may still send sums under these names

    def covers(self, name: str) -> bool:
        return matches(self.pattern, name) != (_hash(name) in self.exceptions)


class StreamNames(Struct, array_like=True, tag=6):
    aliases: dict[str, str] = {}  # an old name, and the stream that it now counts for
    deletions: dict[int, Deletion] = {}  # those under way, by number

    def resolve(self, name: str, shard: int = -1) -> str | None:
        """The stream that a shard's sums under this name belong to. None where they are a deleted stream's."""
        if any(shard in deletion.shards and deletion.covers(name) for deletion in self.deletions.values()):
            return None
        return self.aliases.get(name, name)

    def rename(self, old: str, new: str) -> None:
        aliases = {alias: new if stream == old else stream for alias, stream in self.aliases.items()}
        self.aliases = {alias: stream for alias, stream in (aliases | {old: new}).items() if alias != new}

    def begin_deletion(self, pattern: str, known: Iterable[str], deleted: Container[str], shards: int) -> Deletion:
        """Of the streams in `deleted`, under their old names too, and of any unknown name that matches the pattern."""
        wrong = (n for n in (*known, *self.aliases) if matches(pattern, n) != (self.aliases.get(n, n) in deleted))
        deletion = Deletion(max(self.deletions, default=0) + 1, pattern, set(map(_hash, wrong)), set(range(shards)))
        self.deletions[deletion.number] = deletion
        return deletion

    def confirm_deletion(self, number: int, shard: int) -> None:
        if deletion := self.deletions.get(number):
            deletion.shards.discard(shard)
            if not deletion.shards:
                del self.deletions[number]


def _hash(name: str) -> int:
    return xxh3_64_intdigest(name.encode())
