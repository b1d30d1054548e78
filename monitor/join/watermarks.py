"""How far the inputs have been read, by the newest mark of each of their partitions."""

from collections.abc import Sequence

from monitor.join.batches import Mark


class InputClock:
    def __init__(self) -> None:
        self._marks: dict[tuple[str, int], Mark] = {}
        self._partitions: dict[str, int] = {}  # by source. A topic that is made again may have fewer
        self._sources = 0

    def note(self, marks: Sequence[Mark], sources: int) -> None:
        self._sources = max(self._sources, sources)
        for mark in marks:
            self._marks[mark.source, mark.partition] = mark
            self._partitions[mark.source] = mark.partitions

    @property
    def time_ms(self) -> int | None:
        """The Kafka time of the slowest partition. None until all have been heard of."""
        return min((mark.time_ms for mark in self._all() or ()), default=None)

    @property
    def is_behind(self) -> bool:
        marks = self._all()
        return marks is None or not all(mark.caught_up for mark in marks)

    def _all(self) -> list[Mark] | None:
        marks = [mark for mark in self._marks.values() if mark.partition < self._partitions[mark.source]]
        is_complete = len(self._partitions) >= self._sources and len(marks) == sum(self._partitions.values())
        return marks if is_complete else None
