"""Names for an export's further columns that `calmon audit` cannot take for a role, and that no two share."""

import re
from itertools import count

from monitor.files.delimited import plain_name
from monitor.files.roles import wanted_names
from monitor.files.sources import Cell
from monitor.records.fields import OUTPUT_FIELDS, SIDES, sources
from monitor.records.rows import text_of
from monitor.settings import Settings

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def with_headings(settings: Settings, columns: list[tuple[str, str, Cell]]) -> dict[str, Cell]:
    """Each (prefix, name, cell) under its name. A name that is taken gets the prefix, and then a number if need be.

    The first columns are the served ones, which alone may have the output fields' names.
    """
    reserved, taken = _role_names(settings), set[str]()

    def take(heading: str) -> bool:
        is_free = bool(heading) and plain_name(heading) not in reserved and heading.casefold() not in taken
        if is_free:
            taken.add(heading.casefold())
        return is_free

    names = [text_of(_CONTROL.sub(" ", name)) for _, name, _ in columns]
    keeps_name = list(map(take, names[: len(OUTPUT_FIELDS)]))
    reserved |= set(map(plain_name, OUTPUT_FIELDS))
    keeps_name += map(take, names[len(OUTPUT_FIELDS) :])  # before any is renamed, so that none loses its name to that
    headed = {}
    for (prefix, _, cell), name, keeps in zip(columns, names, keeps_name, strict=True):
        renamed = (f"{prefix}_{name}" + (f"_{number}" if number > 1 else "") for number in count(1))
        headed[name if keeps else next(filter(take, renamed))] = cell
    return headed


def _role_names(settings: Settings) -> set[str]:
    """What an audit looks for, with these settings or with none."""
    composites = {"+".join(part.name for part in parts) for side in SIDES for parts in sources(settings, side).values()}
    names = wanted_names(settings) | composites
    return {plain_name(spelling) for name in names for spelling in (name, name.partition(".")[0])}
