"""Pieces of the jobs' text forms."""

from __future__ import annotations

from collections.abc import Sequence

_MOST_LISTED = 50


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def bytes_text(count: int) -> str:
    return f"{count:,} B" if abs(count) < 10 << 10 else f"{count >> 10:,} KiB"


def columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """The rows as aligned lines. `align` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def some_of(lines: Sequence[str]) -> list[str]:
    """The first lines, and how many more there are."""
    rest = len(lines) - _MOST_LISTED
    return [*lines[:_MOST_LISTED], *([f"{rest:,} more, which --json lists"] if rest > 0 else [])]
