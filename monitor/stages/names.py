"""What operators have done to the streams' names: renamed some, and deleted others."""

from fnmatch import fnmatchcase

from msgspec import Struct


def matches(pattern: str, stream: str) -> bool:
    """A shell pattern, or the very name, which may itself hold `[` or `*`."""
    return stream == pattern or fnmatchcase(stream, pattern)


class Deletion(Struct):
    pattern: str
    shards: set[int]  # that have yet to drop these streams' forecasts, and may still send their sums


class StreamNames(Struct, array_like=True, tag=6):
    aliases: dict[str, str] = {}  # an old name, and the stream that it now counts for
    deletions: dict[int, Deletion] = {}  # those under way, by their order's number

    def resolve(self, name: str, shard: int = -1) -> str | None:
        """The stream that a shard's sums under this name belong to. None where they are a deleted stream's."""
        name = self.aliases.get(name, name)
        if any(shard in deletion.shards and matches(deletion.pattern, name) for deletion in self.deletions.values()):
            return None
        return name

    def rename(self, old: str, new: str) -> None:
        aliases = {alias: new if stream == old else stream for alias, stream in self.aliases.items()}
        self.aliases = {alias: stream for alias, stream in (aliases | {old: new}).items() if alias != new}

    def begin_deletion(self, pattern: str, shards: int) -> int:
        """Returns the number by which each shard is to confirm it."""
        number = max(self.deletions, default=0) + 1
        self.deletions[number] = Deletion(pattern, set(range(shards)))
        return number

    def confirm_deletion(self, number: int, shard: int) -> None:
        if deletion := self.deletions.get(number):
            deletion.shards.discard(shard)
            if not deletion.shards:
                del self.deletions[number]
