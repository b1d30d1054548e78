"""calmon keeps probability forecasts honest. This file runs before every command, so it imports nothing early."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.calibration.table import load_calibrator
    from monitor.replay.audit import audit

__all__ = ["audit", "load_calibrator"]
_HOMES = {"audit": "monitor.replay.audit", "load_calibrator": "monitor.calibration.table"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
