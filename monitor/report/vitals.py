"""How one stage's loop is doing on one worker."""

from msgspec import Struct, field

LATENCY_BUCKETS_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
STUCK_AFTER_SECONDS = 300.0


class Vitals(Struct, kw_only=True):
    turned_at: float  # epoch seconds; the loop turns whether or not the broker answers
    broker_up: bool = False
    joined_group: bool = False
    restoring: bool = False
    partitions: int = 0
    lag: int = 0  # records behind, over the assigned partitions
    records: int = 0
    commits: int = 0
    aborts: int = 0
    state_bytes: int = 0
    # From a prediction's Kafka timestamp to the commit of its output: a count per bucket, then one beyond the last.
    latency_counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BUCKETS_SECONDS) + 1))
    latency_sum_seconds: float = 0.0
    waiting: str | None = None  # what the stage is waiting for, such as its broker
    failure: str | None = None  # why the stage has stopped

    def is_alive(self, now: float) -> bool:
        return now - self.turned_at < STUCK_AFTER_SECONDS or self.failure is not None

    def is_ready(self, now: float) -> bool:
        return self.is_alive(now) and self.broker_up and not (self.restoring or self.waiting or self.failure)
