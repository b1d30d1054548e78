"""A log as the Kafka records from which a worker gets the figures that an audit gets."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from monitor.arrays import Array, Mask
from monitor.files.log import Chunk, Log
from monitor.files.plain import Values, iso_times, outcome_words, plain_labels, plain_probabilities
from monitor.files.roles import PLAIN_NAMES
from monitor.files.scratch import mapped
from monitor.files.spool import Spool
from monitor.records.columns import Coded, Texts, as_list, coded
from monitor.records.fields import BACKFILL_HEADER, KEY_ROLES, NEEDS_ESCAPE, SIDES, Part, separator_of, sources
from monitor.records.rows import REASONS
from monitor.records.values import OutcomeParser
from monitor.settings import Settings
from monitor.sums.history import EXECUTED, NOT_EXECUTED

_BATCH_RECORDS = 4000  # few enough to stay in the processor's cache
_PIECES = ("key", "value", "headers")
# A record while it waits its turn: its side, and where each of its pieces starts and stops in a scratch file.
_WAITING = np.dtype([("side", "u1"), *((piece, "i8", 2) for piece in _PIECES)])


class Records(NamedTuple):
    """A batch of Kafka records, as parallel lists."""

    topics: list[str]
    keys: Sequence[bytes | None]
    values: list[bytes]
    headers: Sequence[dict[str, str]]


def log_records(log: object, settings: Settings, outcomes: object = None) -> Iterator[tuple[Any, ...]]:
    """The topic, key, value and headers of each record of a file or data frame, as live traffic."""
    with Log(log, settings, int(time.time() * 1000), outcomes) as opened:
        for records in records_in_order(opened, is_backfill=False):
            yield from zip(*records, strict=True)


def records_in_order(log: Log, is_backfill: bool) -> Iterator[Records]:
    """A log's records in time order. A bad file raises UsageError before the first.

    The backfill header says why the log's reader refused a row. With `is_backfill`, the others have it too, empty.
    """
    order = Spool(log.database.new_path(), log.settings.time.step)
    topics = np.array([getattr(log.settings, side) for side in SIDES], object)
    store = log.database.new_file()
    for chunk in log.chunks(keep_keys=True):
        waiting = np.empty(len(chunk.due), _WAITING)
        waiting["side"] = SIDES.index(chunk.side)
        for piece, texts in zip(_PIECES, _encoded(log, chunk, is_backfill), strict=True):
            waiting[piece] = np.column_stack((texts.starts, texts.stops)) + store.tell()
            store.write(texts.data)
        sent = _is_sent(log, chunk)
        order.add(chunk.due[sent], waiting.compress(sent))
    for _, block in order.blocks():
        stored = mapped(store, np.uint8)  # anew for each block, to let its pages go
        for start in range(0, len(block), _BATCH_RECORDS):
            yield _loaded(stored, block[start : start + _BATCH_RECORDS], topics)


def _loaded(stored: Array, waiting: Array, topics: Array) -> Records:
    keys, values, headers = (Texts(stored, *waiting[piece].T) for piece in _PIECES)
    _, firsts, codes = np.unique(headers.starts, return_index=True, return_inverse=True)
    distinct = list(map(msgspec.msgpack.decode, headers[firsts].encoded()))
    plain_keys = keys.encoded() if (keys.stops > keys.starts).all() else [key or None for key in keys.encoded()]
    return Records(topics.take(waiting["side"]).tolist(), plain_keys, values.encoded(), as_list(Coded(codes, distinct)))


def _is_sent(log: Log, chunk: Chunk) -> Mask:
    """To a worker whose outcome is a constant, any record at all means that outcome, so no other is sent."""
    [part, *_] = sources(log.settings, "outcomes")["outcome"]
    if chunk.side == "predictions" or part.kind != "const":
        return np.ones(len(chunk.due), np.bool_)
    is_that: Mask = chunk.built.rows["y"] == OutcomeParser(log.settings.outcome).one(part.name)
    return is_that


def _encoded(log: Log, chunk: Chunk, is_backfill: bool) -> tuple[Texts, Texts, Texts]:
    """The keys, the values and the headers. Records with the same headers share their bytes."""
    places = _places(_values(log, chunk), sources(log.settings, chunk.side))
    keys = places.pop(Part("key"))
    keys = keys if set(map(type, keys)) == {str} else ["" if key is None else str(key) for key in keys]
    reasons = as_list(Coded(chunk.built.reasons, ["" if is_backfill else None, *REASONS[1:]]))
    headers = {part.name: column for part, column in places.items() if part.kind == "header"}
    combinations = coded(list(zip(*headers.values(), reasons, strict=True)) if headers else reasons)
    packed = []
    for found in combinations.distinct:
        pairs = zip((*headers, BACKFILL_HEADER), found if headers else [found], strict=True)
        packed.append(msgspec.msgpack.encode({name: str(value) for name, value in pairs if value is not None}))
    fields = {part.name: column for part, column in places.items() if part.kind == "field"}
    return Texts.of(keys), _as_json(fields), Texts.joining(packed)[combinations.codes]


def _values(log: Log, chunk: Chunk) -> Values:
    """What the records say, spelled so that the default settings and the user's both read it alike."""
    settings = log.settings
    rows = chunk.built.rows
    cells = chunk.cells
    values: Values = {}
    for role, keys in cells.keys.items():
        stated: list[Any] = keys if all(keys) else [key or None for key in keys]
        values[role] = stated if len(rows) == len(keys) else as_list(Coded(chunk.picked, stated))
    if "executed" in cells.columns:
        values["executed"] = list(map({EXECUTED: True, NOT_EXECUTED: False}.get, rows["execution"].tolist()))
    # A time that the reader supplied is sent too, unless a stated one would make later forecasts hindsight.
    has_time = rows["stated"] | ((rows["time"] != 0) & ("question" not in sources(settings, chunk.side)))
    times: list[Any] = iso_times(rows["time"])
    times = times if has_time.all() else [text if has else None for text, has in zip(times, has_time, strict=True)]
    if chunk.side == "outcomes":
        return values | {"outcome": list(map(outcome_words(settings).get, rows["y"].tolist())), "resolved": times}
    labels = {role: as_list(column) for role, column in plain_labels(chunk.built, cells.columns).items()}
    return values | {"probability": plain_probabilities(rows, settings), "time": times} | labels


def _places(values: Values, mapping: dict[str, tuple[Part, ...]]) -> dict[Part, Sequence[Any]]:
    """Each value goes where the mapping looks for it, and under its default name for a worker with no mapping."""
    places = {Part("field", PLAIN_NAMES[role]): column for role, column in values.items()}
    places[Part("key")] = values.get("question") or values["id"]
    for role, column in values.items():
        parts = mapping.get(role, ())
        pieces = _pieces(role, column, len(parts)) if parts[1:] else [column]
        places |= {part: piece for part, piece in zip(parts, pieces, strict=False) if part.kind != "const"}
    return places


def _pieces(role: str, column: Sequence[Any], count: int) -> list[Sequence[Any]]:
    """Columns of parts that a worker joins into `column` again."""
    separator = separator_of(role)
    filler = "-" if role in KEY_ROLES else None  # an id needs all of its parts
    split = [[None] * count if value is None else str(value).split(separator, count - 1) for value in column]
    return [[parts[place] if place < len(parts) else filler for parts in split] for place in range(count)]


def _as_json(fields: Values) -> Texts:
    """An object for each row, without what is absent. A dotted name is a path into nested objects."""
    fields = {name: column for name, column in fields.items() if not NEEDS_ESCAPE.search(name)}
    lines = msgspec.json.Encoder().encode_lines(_objects(fields))
    ends = np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n"))
    return Texts(lines, np.r_[0, ends + 1][:-1], ends)


def _objects(fields: Values) -> Sequence[msgspec.Struct]:
    flat: Values = {}
    nested: dict[str, Values] = {}
    for name, column in fields.items():
        head, dot, rest = name.partition(".")
        if dot and head not in fields:
            nested.setdefault(head, {})[rest] = column
        else:
            flat[name] = column
    flat |= {head: _objects(inner) for head, inner in nested.items()}
    names = {f"f{number}": name for number, name in enumerate(flat)}
    kind = msgspec.defstruct(
        "Record", [(field, Any, None) for field in names], rename=names, omit_defaults=True, gc=False
    )
    return list(map(kind, *flat.values()))
