"""What a check found."""

from typing import Literal, NamedTuple

Level = Literal["ok", "note", "warning", "problem"]


class Finding(NamedTuple):
    level: Level
    text: str
    mend: str = ""
    commands: tuple[str, ...] = ()  # for the cluster's administrator


def listed(names: list[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
