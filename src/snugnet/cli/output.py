"""Printing. All text passes through `printable`, so that a name from a model cannot steer the terminal."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterable, Sequence

import click

from snugnet.errors import printable


def one_line(message: str) -> str:
    return printable(" ".join(line.strip() for line in message.strip().split("\n")))


def say(text: object = "") -> None:
    """Print text, which may have several lines."""
    click.echo("\n".join(map(printable, str(text).split("\n"))))


def heading(text: str) -> None:
    click.secho(printable(text), bold=True)


def warn(message: str) -> None:
    click.echo(f"{click.style('warning:', fg='yellow', bold=True)} {one_line(message)}", err=True)


def emit_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    """Print aligned columns. `align` has "<" or ">" for each; the default is left. Empty headers are not shown.

    On a terminal the widest column is shortened in the middle until the table fits.
    """
    lines = [[printable(str(cell)) for cell in row] for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    if sys.stdout.isatty():
        excess = sum(widths) + 2 * len(widths) - shutil.get_terminal_size().columns
        widest = max(widths)
        widths[widths.index(widest)] = min(widest, max(widest - excess, 20))
    sides = align.ljust(len(widths), "<")
    for line in lines if any(headers) else lines[1:]:
        cells = (
            f"{shortened(cell, width):{side}{width}}" for cell, side, width in zip(line, sides, widths, strict=True)
        )
        click.secho("  ".join(cells).rstrip(), bold=line is lines[0])


def shortened(text: str, width: int) -> str:
    """Cut in the middle, since generated names differ at their ends."""
    head = (width - 1) // 3
    return text if len(text) <= width else f"{text[:head]}…{text[head + 1 - width :]}"
