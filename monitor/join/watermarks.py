"""How far the inputs have been read, by the newest watermark of each of their partitions."""

from collections.abc import Sequence

from monitor.join.batches import Watermark


class InputClock:
    def __init__(self) -> None:
        self._watermarks: dict[tuple[str, int], Watermark] = {}
        self._partitions: dict[str, int] = {}  # by source. A topic that is made again may have fewer
        self._sources = 0

    def note(self, watermarks: Sequence[Watermark], sources: int) -> None:
        self._sources = max(self._sources, sources)
        for watermark in watermarks:
            self._watermarks[watermark.source, watermark.partition] = watermark
            self._partitions[watermark.source] = watermark.partitions

    @property
    def time_ms(self) -> int | None:
        """The Kafka time of the slowest partition. None until all have been heard of."""
        return min((watermark.time_ms for watermark in self._all() or ()), default=None)

    @property
    def is_behind(self) -> bool:
        watermarks = self._all()
        return watermarks is None or not all(watermark.caught_up for watermark in watermarks)

    def _all(self) -> list[Watermark] | None:
        watermarks = [at for at in self._watermarks.values() if at.partition < self._partitions[at.source]]
        is_complete = len(self._partitions) >= self._sources and len(watermarks) == sum(self._partitions.values())
        return watermarks if is_complete else None
