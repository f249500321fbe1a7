"""Counts of bytes, as users type them."""

from __future__ import annotations

import re
from decimal import Decimal

import click

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


def parse_size(ctx: click.Context, param: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)\s*(?:([kmg])i?)?b?", text.strip().lower())
    if not found or ("." in found[1] and not found[2]):
        raise click.BadParameter(f"{text!r} is not a size such as 409600, 400K or 1.5M.")
    return int(Decimal(found[1]) * _UNITS[found[2] or ""])
