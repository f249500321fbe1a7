"""What the arena must hold, and where it does."""

from __future__ import annotations

from typing import NamedTuple

from snugnet.codegen.isa import Isa
from snugnet.ir import Value


def alignment_for(isa: Isa) -> int:
    """Of the buffers in a compact arena."""
    return max(8, 4 * isa.lanes)


class Need(NamedTuple):
    """So many bytes, from the first layer to the last."""

    size: int
    first: int
    last: int


class ArenaLayout(NamedTuple):
    offsets: dict[Value, int]
    scratch_offsets: list[int]
    """Of each layer's first thread."""
    scratch_stride: int
    """From one thread's scratch to the next."""
    size: int
    alignment: int
