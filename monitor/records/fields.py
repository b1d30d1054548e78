"""Where each role is found in a record."""

import re
from typing import Literal, NamedTuple

from monitor.errors import UsageError
from monitor.settings import Settings

Side = Literal["predictions", "outcomes"]
SIDES: tuple[Side, Side] = ("predictions", "outcomes")

DEFAULT_FIELDS: dict[str, str | None] = {
    "id": "run_id",
    "question": None,
    "probability": "predicted_probability",
    "time": "asof_ts",
    "stream": "stream",
    "pool": "pool",
    "model": "model_version",
    "prompt": "prompt_sha256",
    "entity": "ticker",
    "segment": "segment",
    "executed": "executed",
    "outcome": "outcome_at_horizon",
    "resolved": "outcome_resolved_ts",
}
ROLES: dict[Side, tuple[str, ...]] = {
    "predictions": tuple(role for role in DEFAULT_FIELDS if role not in ("outcome", "resolved")),
    "outcomes": ("id", "question", "executed", "outcome", "resolved"),
}
KEY_ROLES = ("id", "question")
TIME_ROLES = ("time", "resolved")
OUTPUT_FIELDS = ("calibrated_probability", "calibrator_version")
BACKFILL_HEADER = "calmon-backfill"  # such predictions are joined and counted, never emitted
NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')  # a column may have such a name, but msgspec takes no such field


class Part(NamedTuple):
    """One piece of a role's source. A role with several parts is their texts, joined."""

    kind: Literal["field", "key", "header", "const"]
    name: str = ""  # a field's dotted path, a header's name, or the constant


def sources(settings: Settings, side: Side) -> dict[str, tuple[Part, ...]]:
    """The parts of each role that is mapped on one side."""
    for name in settings.fields:
        _check_role(name)
    found = {}
    for role in ROLES[side]:
        text = settings.fields.get(f"{side}.{role}", settings.fields.get(role, DEFAULT_FIELDS[role]))
        if text:
            found[role] = tuple(map(_part, [text] if text.startswith("@const:") else text.split("+")))
        elif role in ("probability", "outcome"):
            raise UsageError(f"the role {role} needs a field")
    return found


def separator_of(role: str) -> str:
    """What stands between a role's parts. An id's is rare, so that ("a", "bc") and ("ab", "c") differ."""
    return "\x1f" if role in KEY_ROLES else " " if role in TIME_ROLES else "/"


def _check_role(name: str) -> None:
    prefix, _, role = name.rpartition(".")
    allowed = {"": tuple(DEFAULT_FIELDS), **{str(side): roles for side, roles in ROLES.items()}}
    if prefix not in allowed:
        raise UsageError(f"field mapping {name}: only predictions. or outcomes. may stand before a role")
    if role not in allowed[prefix]:
        raise UsageError(f"field mapping {name}: the role must be one of {', '.join(allowed[prefix])}")


def _part(text: str) -> Part:
    if text == "@key":
        return Part("key")
    if text.startswith("@header."):
        return Part("header", text.removeprefix("@header."))
    if text.startswith("@const:"):
        return Part("const", text.removeprefix("@const:"))
    return Part("field", text)  # "@timestamp" is a common field name
