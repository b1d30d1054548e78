"""An operator's reads and writes of the calibrators topic."""

from monitor.calibration.registry import Event, PoolLog, Registry, pool_of
from monitor.errors import CalmonError
from monitor.kafka.cluster import clients, topics
from monitor.kafka.cluster.tail import read_to_end
from monitor.kafka.cluster.writer import send_now
from monitor.settings import Settings

_PATIENCE_SECONDS = 30  # a judge's open transaction hides later records for up to its timeout


def read_registry(settings: Settings, pool: str | None) -> Registry:
    """Every event of one pool, or of all."""
    topic = topics.names(settings).calibrators
    if not topics.partition_counts(clients.connect(settings), settings, [topic]):
        raise CalmonError(f"topic {topic} does not exist: has `calmon run` been started with --name {settings.name}?")
    return _read(settings, pool)


def _read(settings: Settings, pool: str | None) -> Registry:
    registry = Registry(remember=None)
    for message in read_to_end(settings, topics.names(settings).calibrators):
        if pool is None or pool_of(message.key() or b"") == pool:
            registry.apply(message.key() or b"", message.value())
    return registry


def publish_event(settings: Settings, pool: str, event: Event) -> PoolLog:
    """Write an event, and read the pool's log back: its place there decides its version."""
    key, value = event.record(pool)
    send_now(settings, topics.names(settings).calibrators, value, key)
    for _ in clients.attempts(_PATIENCE_SECONDS):
        log = _read(settings, pool).log(pool)
        if any(stored == event for _, _, stored in log.events()):
            return log
    raise CalmonError("the order was written but could not be read back: check with `calmon calibrator list`")
