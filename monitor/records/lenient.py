"""JSON that a strict parser refuses for the sake of one value, and edits that leave the other bytes alone."""

import json  # orjson refuses all that this file is for: NaN, broken escapes, raw tabs and deep nesting
import re
from collections.abc import Iterable
from typing import Any

_DEEPEST = 200  # no role's path is this long, and Python's stack holds it
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"  # a whole surrogate pair
    rf"|\\u(?![dD][89a-fA-F]){_HEX}{{4}}"
    r'|\\["\\/bfnrt]'
    r"|(?P<broken>[\\\udc80-\udcff])"  # any other backslash, or a byte that is not UTF-8
)
_TOKEN = re.compile(rf'{_STRING}?|[\[\]{{}}]|[-+.\w]+|[^"\[\]{{}}\-+.\w]+', re.DOTALL)
_NOT_FINITE = {
    **dict.fromkeys(["nan", "+nan", "-nan"], "NaN"),
    **dict.fromkeys(["inf", "+inf", "infinity", "+infinity"], "Infinity"),
    **dict.fromkeys(["-inf", "-infinity"], "-Infinity"),
}
_TO_PUNCTUATION = re.compile(rf'[^"\[\]{{}},]*(?:{_STRING}[^"\[\]{{}},]*)*(.)'.encode(), re.DOTALL)


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # longer than Python converts
        return digits


_decode = json.JSONDecoder(strict=False, parse_int=_integer).decode


def read_value(value: bytes) -> Any:
    """What a JSON text holds. Raises ValueError where its structure is broken.

    What is not text is spelled out with a backslash, as in a record's key, so that two such ids stay distinct.
    """
    text = _ESCAPE.sub(_spelled_out, value.decode(errors="surrogateescape"))
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return _decode(_simplified(text))


def _spelled_out(match: re.Match[str]) -> str:
    if not match["broken"]:
        return match[0]
    return r"\\" if match[0] == "\\" else rf"\\x{ord(match[0]) & 0xFF:02x}"


def _simplified(text: str) -> str:
    """With the deepest levels emptied, and with C's and Go's words for NaN and infinity as Python's."""
    kept, depth = [], 0
    for token in _TOKEN.findall(text):
        depth -= token in ("]", "}")
        if depth <= _DEEPEST:
            kept.append(_NOT_FINITE.get(token.lower(), token))
        depth += token in ("[", "{")
    return "".join(kept)


def members(value: bytes) -> list[bytes]:
    """The bytes of each `"name": value` of an object that is known to be readable, with the space around them."""
    found, depth, start = [], 0, value.index(b"{") + 1
    for match in _TO_PUNCTUATION.finditer(value.rstrip(), start):
        mark = match[1]
        if depth == 0 and mark in b",}":
            found.append(value[start : match.start(1)])
            start = match.end()
        elif mark != b",":
            depth += 1 if mark in b"[{" else -1
    return found if found[0].strip() else []


def member_named(names: Iterable[str]) -> re.Pattern[bytes]:
    """Matches a member that has one of these plain ASCII names, however its letters are escaped."""
    spellings = ("".join(rf"(?:{letter}|\\u(?i:{ord(letter):04x}))" for letter in name) for name in names)
    return re.compile(rf'\s*"(?:{"|".join(spellings)})"'.encode())
