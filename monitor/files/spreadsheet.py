"""Keeping a CSV cell such as =1+1 from becoming a formula, and undoing that when the file is read again."""

import re

from monitor.files.database import literal

# Apostrophes already in front count too, so that the change can be undone exactly.
_FORMULA = r"'*[=+@\t\r-]"
_GUARDED = f"^'({_FORMULA})"
_NUMBER = r"[-+][\d.,]+([eE][-+]?\d+)?%?"


def guard(text: str) -> str:
    return "'" + text if re.match(_FORMULA, text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and re.match(_GUARDED, text) else text


def guarded(text: str) -> str:
    """SQL for `guard`, which leaves signed numbers alone."""
    is_formula = f"regexp_matches({text}, {literal('^' + _FORMULA)}) AND NOT regexp_full_match({text}, '{_NUMBER}')"
    return f"CASE WHEN {is_formula} THEN '''' || {text} ELSE {text} END"


def unguarded(text: str) -> str:
    without = f"regexp_replace({text}, {literal(_GUARDED)}, '\\1')"
    return f"CASE WHEN starts_with({text}, '''') THEN {without} ELSE {text} END"
