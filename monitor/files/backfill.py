"""A log as the Kafka records from which a worker gets the figures that an audit gets."""

import time
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import compress, repeat
from mmap import ACCESS_READ, mmap
from typing import Any

import msgspec
import numpy as np

from monitor.arrays import Mask
from monitor.files.log import Chunk, Log
from monitor.files.plain import Values, as_records, plain_forecasts, plain_outcomes
from monitor.files.roles import KEY_ROLES, PLAIN_NAMES, separator_of
from monitor.files.spool import Spool
from monitor.records.columns import Coded, as_list
from monitor.records.fields import NEEDS_ESCAPE, Part, sources
from monitor.records.rows import REASONS
from monitor.records.values import OutcomeParser
from monitor.settings import Settings

Headers = list[tuple[str, bytes]]


class Record(msgspec.Struct, array_like=True, gc=False):
    topic: str
    key: bytes | None
    value: bytes
    headers: Headers  # those that the field mapping reads
    reason: str  # why the log's reader refused it; empty if it did not


_RECORD = msgspec.msgpack.Decoder(Record)


def log_records(log: object, settings: Settings, outcomes: object = None) -> Iterator[Record]:
    """The records of a file or data frame, in time order. A bad file raises UsageError before the first."""
    with Log(log, settings, int(time.time() * 1000), outcomes) as opened:
        yield from records_in_order(opened)


def records_in_order(log: Log) -> Iterator[Record]:
    order = Spool(log.database.new_path(), log.settings.time.step)
    pack = msgspec.msgpack.Encoder().encode
    with log.database.new_path().open("w+b") as store:
        for chunk in log.chunks(keep_ids=True):
            rows, records = _records(log, chunk)
            packed = list(map(pack, records))
            sizes = np.fromiter(map(len, packed), np.int64, len(packed))
            order.add(chunk.due[rows], store.tell() + sizes.cumsum() - sizes, sizes)
            store.writelines(packed)
        store.flush()
        for _, offsets, sizes in order.blocks():
            with mmap(store.fileno(), 0, access=ACCESS_READ) as stored:  # anew for each block, to let its pages go
                for start, stop in zip(offsets.tolist(), (offsets + sizes).tolist(), strict=True):
                    yield _RECORD.decode(stored[start:stop])


def _records(log: Log, chunk: Chunk) -> tuple[Mask, Iterator[Record]]:
    """Which of the chunk's rows are sent, and their records."""
    settings, built, picked = log.settings, chunk.built, chunk.picked.tolist()
    columns = {
        role: column if len(picked) == len(chunk.cells.positions) else Coded(chunk.picked, as_list(column))
        for role, column in chunk.cells.columns.items()
        if role in (*KEY_ROLES, "entity", "executed")
    }
    mapping = sources(settings, chunk.side)
    sent = np.ones(len(picked), np.bool_)
    if chunk.side == "predictions":
        values, time_role = plain_forecasts(built, columns, settings), "time"
    else:
        values, time_role = plain_outcomes(built, columns, settings), "resolved"
        if mapping["outcome"][0].kind == "const":  # to that worker, any record at all means this outcome
            sent = built.rows["y"] == OutcomeParser(settings.outcome).one(mapping["outcome"][0].name)
    # A time that the reader supplied is sent too, unless a stated one would make later forecasts hindsight.
    has_time = built.rows["stated"] | ((built.rows["time"] != 0) & ("question" not in mapping))
    if not has_time.all():
        values[time_role] = [text if has else None for text, has in zip(values[time_role], has_time, strict=True)]
    reasons = [REASONS[code] for code in built.reasons.tolist()]
    records = _laid_out(getattr(settings, chunk.side), values, mapping, reasons)
    return sent, compress(records, sent.tolist())


def _laid_out(topic: str, values: Values, mapping: dict[str, tuple[Part, ...]], reasons: list[str]) -> Iterator[Record]:
    """Each value goes where the mapping looks for it, and under its default name for a worker with no mapping."""
    places: dict[Part, Sequence[Any]] = {Part("field", PLAIN_NAMES[role]): column for role, column in values.items()}
    places[Part("key")] = values.get("question") or values["id"]
    for role, column in values.items():
        parts = mapping.get(role, ())
        pieces = zip(*(_pieces(role, value, len(parts)) for value in column), strict=True) if parts[1:] else [column]
        places |= {part: piece for part, piece in zip(parts, pieces, strict=False) if part.kind != "const"}
    keys = places.pop(Part("key"))
    headers = {part.name: column for part, column in places.items() if part.kind == "header"}
    fields = {part.name: column for part, column in places.items() if part.kind == "field"}
    fields = {name: column for name, column in fields.items() if not NEEDS_ESCAPE.search(name)}
    nested = [name for name in fields if "." in name and name.partition(".")[0] not in fields]
    records: Iterator[object] = as_records(fields)
    if nested:
        records = (reduce(_nested, nested, msgspec.to_builtins(record)) for record in records)
    found: list[Headers] = [[] for _ in keys]
    for name, column in headers.items():
        for pairs, value in zip(found, column, strict=True):
            pairs += [] if value is None else [(name, str(value).encode())]
    keys = [None if key is None else str(key).encode() for key in keys]
    return map(Record, repeat(topic), keys, map(msgspec.json.Encoder().encode, records), found, reasons)


def _pieces(role: str, value: Any, count: int) -> list[Any]:
    """Parts that a worker joins into `value` again."""
    if value is None:
        return [None] * count
    pieces: list[Any] = str(value).split(separator_of(role), count - 1)
    return pieces + ["-" if role in KEY_ROLES else None] * (count - len(pieces))  # an id needs all of its parts


def _nested(record: dict[str, Any], name: str) -> dict[str, Any]:
    *path, last = name.split(".")
    holder = record
    for key in path:
        holder = holder.setdefault(key, {})
        if not isinstance(holder, dict):
            return record  # a worker also reads the dotted name as it stands
    holder[last] = record.pop(name, None)
    return record
