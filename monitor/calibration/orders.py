"""What an operator can ask of a pool. Each function reads the pool's whole log and gives the event to publish."""

from typing import Literal

from monitor.calibration.registry import Event, PoolLog
from monitor.errors import UsageError

Order = Literal["promote", "rollback", "pin", "unpin"]


def version_event(log: PoolLog, version: int) -> Event:
    """The event that added a version. Version 0 is the identity, which every pool has."""
    if version == 0:
        return Event("fit", 0, "")
    for number, _, event in log.events():
        if number == version and event.adds_version:
            return event
    raise UsageError(f"there is no version {version}: this pool's newest is {log.newest}")


def previously_served(log: PoolLog) -> int:
    """A rollback undoes a change, so a second one goes further back instead of returning to the first."""
    served = [0]
    for version, took_effect, event in log.events():
        if took_effect and event.action == "rollback" and version in served:
            while served[-1] != version:
                served.pop()
        elif took_effect and version != served[-1]:
            served.append(version)
    if len(served) == 1:
        raise UsageError("there is nothing to roll back to: this pool serves raw probabilities (version 0)")
    return served[-2]


def order(log: PoolLog, action: Order, version: int | None, by: str, now_ms: int) -> Event:
    """With no version: promote the newest, roll back to the one served before, pin the one being served."""
    if version is None:
        if action == "promote" and not log.newest:
            raise UsageError("there is nothing to promote: this pool has no calibrator yet")
        version = previously_served(log) if action == "rollback" else log.newest if action == "promote" else log.version
    source = version_event(log, version)
    return Event(action, now_ms, by, version=version, method=source.method, curve=source.curve, exempt=source.exempt)
