"""Every setting, its default and its check. Flags outrank CALMON_* variables, which outrank the TOML file."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, field

from monitor.errors import UsageError

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS


class Quantity(int):
    """A positive number written with a unit."""

    units: Mapping[str, int]

    @classmethod
    def parse(cls, text: object) -> "Quantity":
        match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([a-z]+)", str(text).strip().lower())
        if not match or match[2] not in cls.units or float(match[1]) * cls.units[match[2]] < 1:
            raise ValueError(f"{text!r} is not a positive number with a unit ({', '.join(cls.units)})")
        return cls(float(match[1]) * cls.units[match[2]])


class Duration(Quantity):
    """Milliseconds, written `90d`."""

    units = {"ms": 1, "s": SECOND_MS, "m": MINUTE_MS, "h": HOUR_MS, "d": DAY_MS, "w": 7 * DAY_MS, "y": 365 * DAY_MS}


class Size(Quantity):
    """Bytes, written `2GB`."""

    units = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


Probability = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1)]
TopicName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ProbabilitySettings(Section, frozen=True):
    scale: Literal["unit", "percent"] = "unit"
    labels: dict[str, Probability] = {}  # words and ordinals: HIGH = 0.8, 4 = 0.7
    positive_tokens: tuple[str, ...] = ("yes", "true", "1")
    negative_tokens: tuple[str, ...] = ("no", "false", "0")


class OutcomeSettings(Section, frozen=True):
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    annulled: tuple[str, ...] = ()


class TimeSettings(Section, frozen=True):
    step: Duration = Duration(DAY_MS)
    date_order: Literal["day_first", "month_first"] | None = None

    def __post_init__(self) -> None:
        if self.step < SECOND_MS:
            raise ValueError("time.step must be at least 1s")


class DriftSettings(Section, frozen=True):
    rule: Literal["sequential", "deciles"] = "sequential"
    z: Annotated[float, Meta(gt=0)] = 1.96


class CalibrationSettings(Section, frozen=True):
    method: Literal["adaptive", "isotonic", "platt", "none"] = "adaptive"
    approval: Literal["automatic", "manual"] = "automatic"
    thresholds: tuple[Probability, ...] = (0.65,)


class JoinSettings(Section, frozen=True):
    max_wait: Duration = Duration(90 * DAY_MS)
    dedupe: Duration = Duration(7 * DAY_MS)
    max_memory: Size = Size(2 * 10**9)
    sample: Annotated[float, Meta(gt=0, le=1)] = 1.0
    horizon: Duration | None = None
    missing_outcome: Literal[0, 1] | None = None

    def __post_init__(self) -> None:
        if self.missing_outcome is not None and self.horizon is None:
            raise ValueError("join.missing_outcome needs join.horizon, the age at which silence becomes an outcome")


class HistorySettings(Section, frozen=True):
    keep: Duration = Duration(2 * 365 * DAY_MS)


class LimitSettings(Section, frozen=True):
    streams: Annotated[int, Meta(ge=1, le=16_000)] = 1000
    variants: Annotated[int, Meta(ge=1, le=1000)] = 200  # models, prompts and segments in use: of each, per stream
    record_size: Size = Size(10**6)


class TopicSettings(Section, frozen=True):
    create: bool = True
    partitions: Count = 6  # of the join; read only when its topics are created
    replication: Count | None = None  # unset: the cluster's default


class InputSettings(Section, frozen=True):
    format: Literal["json", "avro", "protobuf", "json-schema"] = "json"


class LogSettings(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["json", "text"] | None = None  # unset: text on a terminal, JSON elsewhere


class Settings(Section, frozen=True):
    name: TopicName = "calmon"
    brokers: str = "127.0.0.1:9092"
    listen: str = "127.0.0.1:9464"
    predictions: TopicName = "predictions"
    outcomes: TopicName = "outcomes"
    output: TopicName = "predictions.calibrated"
    no_output: bool = False
    emit_from: Literal["latest", "earliest"] = "latest"
    rollout: str = ""  # workers with the same one may differ in any setting, since one set is replacing the other
    fields: dict[str, str] = {}
    probability: ProbabilitySettings = field(default_factory=ProbabilitySettings)
    outcome: OutcomeSettings = field(default_factory=OutcomeSettings)
    time: TimeSettings = field(default_factory=TimeSettings)
    drift: DriftSettings = field(default_factory=DriftSettings)
    calibration: CalibrationSettings = field(default_factory=CalibrationSettings)
    join: JoinSettings = field(default_factory=JoinSettings)
    history: HistorySettings = field(default_factory=HistorySettings)
    limits: LimitSettings = field(default_factory=LimitSettings)
    topics: TopicSettings = field(default_factory=TopicSettings)
    input: InputSettings = field(default_factory=InputSettings)
    log: LogSettings = field(default_factory=LogSettings)
    kafka: dict[str, str] = {}
    schema_registry: dict[str, str] = {}

    def __post_init__(self) -> None:
        if len({self.predictions, self.outcomes, self.output}) < 3:
            raise ValueError("the predictions, outcomes and output topics must all differ")

    def __repr__(self) -> str:
        return f"Settings(name={self.name!r})"  # kafka.* and schema_registry.* hold secrets


def _setting_types(section: type[Section], prefix: str = "") -> dict[str, Any]:
    types: dict[str, Any] = {}
    for entry in msgspec.structs.fields(section):
        if isinstance(entry.type, type) and issubclass(entry.type, Section):
            types |= _setting_types(entry.type, f"{prefix}{entry.name}.")
        else:
            types[prefix + entry.name] = entry.type
    return types


SETTING_TYPES = _setting_types(Settings)
_TABLES = [name for name, kind in SETTING_TYPES.items() if get_origin(kind) is dict]


def load_settings(
    overrides: Mapping[str, object] | None = None,
    environment: Mapping[str, str] | None = None,
    config: Path | None = None,
) -> Settings:
    """Settings from dotted names (`{"join.horizon": "5d"}`), over the environment, over a TOML file."""
    document: dict[str, Any] = {}
    for source in (_read_toml(config), _from_environment(environment or {}), overrides or {}):
        for name, value in _flatten(source):
            _place(document, name, value)
    try:
        return msgspec.convert(document, Settings, strict=False, dec_hook=lambda kind, text: kind.parse(text))
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$.")
        name = where.rstrip("`")
        if choices := _choices(SETTING_TYPES.get(name)):
            cause += f"; use one of {', '.join(choices)}"
        raise UsageError(f"setting {name}: {cause}" if name else cause) from None


def _choices(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [str(choice) for choice in get_args(kind)]
    return [choice for member in get_args(kind) for choice in _choices(member)]


def _read_toml(path: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig")) if path else {}
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read settings from {path}: {error}") from None


def _from_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """CALMON_JOIN_MAX_WAIT is join.max_wait, CALMON_KAFKA_SASL_PASSWORD is kafka.sasl.password."""
    known = {name.replace(".", "_"): name for name in SETTING_TYPES}
    sections = {name.partition(".")[0] for name in SETTING_TYPES if "." in name}
    found = {}
    for variable, value in environment.items():
        if not variable.startswith("CALMON_"):
            continue
        name = variable.removeprefix("CALMON_").lower().replace("__", "_")
        table = next((table for table in _TABLES if name.startswith(table.replace(".", "_") + "_")), None)
        if name in known:
            found[known[name]] = value
        elif table:
            found[f"{table}.{name[len(table) + 1 :].replace('_', '.')}"] = value
        elif name.partition("_")[0] in sections:  # others are not ours: Kubernetes sets CALMON_PORT for a Service
            found[name.replace("_", ".", 1)] = value
    return found


def _flatten(source: Mapping[str, object], prefix: str = "") -> Iterable[tuple[str, object]]:
    for name, value in source.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _place(document: dict[str, Any], name: str, value: object) -> None:
    table = next((table for table in _TABLES if name.startswith(table + ".")), None)
    if table in ("kafka", "schema_registry") and (stray := re.search(r"[^\w.-]", name)):
        raise UsageError(f"setting {name[: stray.start()]}: write NAME=VALUE")  # the rest may be a secret
    if table:
        path = [*table.split("."), name[len(table) + 1 :]]
        value = str(value).lower() if isinstance(value, bool) else str(value)
    elif name in _TABLES:
        raise UsageError(f"setting {name} is a table: write {name}.KEY=VALUE")
    elif name in SETTING_TYPES:
        path = name.split(".")
        if get_origin(SETTING_TYPES[name]) is tuple and not isinstance(value, list | tuple):
            value = [part.strip(" \"'") for part in str(value).strip("[]").split(",") if part.strip()]
    else:
        close = get_close_matches(name, SETTING_TYPES, 1)
        raise UsageError(f"unknown setting {name}" + (f"; did you mean {close[0]}?" if close else ""))
    for section in path[:-1]:
        document = document.setdefault(section, {})
    document[path[-1]] = value
