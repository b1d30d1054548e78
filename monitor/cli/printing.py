"""Printing for every command. Text may hold `click.style` codes, which are dropped in a pipe."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Sequence
from unicodedata import east_asian_width

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def plain(text: str) -> str:
    """Users' text, with escape codes, line breaks and other invisible characters spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_json(document: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(document)))


def print_wrapped(text: str, indent: str = "") -> None:
    """Wrapped to a terminal's width. In a pipe or a log it stays on one line."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(text, max(1, width - len(indent)), break_long_words=False, break_on_hyphens=False)
    click.echo(textwrap.indent("\n".join(lines), indent))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: Collection[str]) -> None:
    """The columns whose headings are in `numeric` are aligned to the right."""
    lines = [[click.style(heading, bold=True) for heading in headings], *rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for heading, cell, width in zip(headings, line, widths, strict=True):
            padding = " " * (width - _width(cell))
            cells.append(padding + cell if heading in numeric else cell + padding)
        click.echo(" ".join(cells).rstrip())


def _width(cell: str) -> int:
    return sum(2 if east_asian_width(c) in ("W", "F") else 1 for c in click.unstyle(cell))
