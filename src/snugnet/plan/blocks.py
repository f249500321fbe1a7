"""Aligned blocks of bytes."""

from __future__ import annotations

import contextlib
import mmap
from typing import TYPE_CHECKING

import numpy as np

from snugnet.errors import UnsupportedError

if TYPE_CHECKING:
    from snugnet.ir import Array

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_WORTH_HUGE_PAGES = 384 << 10


def address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def allocate(size: int) -> Array:
    """Zeroed. A large block is asked to lie on huge pages, which spares the TLB and fills the cache evenly."""
    huge = size >= _WORTH_HUGE_PAGES and hasattr(mmap, "MADV_HUGEPAGE")
    alignment = _HUGE_PAGE if huge else ALIGNMENT
    room = size + -size % alignment + alignment
    try:
        if huge:
            pages = mmap.mmap(-1, room, flags=mmap.MAP_PRIVATE)
            with contextlib.suppress(OSError):
                pages.madvise(mmap.MADV_HUGEPAGE)
        block = np.frombuffer(pages, np.uint8) if huge else np.zeros(room, np.uint8)
    except (OSError, MemoryError, OverflowError):
        raise UnsupportedError(f"this machine cannot give the {size:,} bytes that the model needs") from None
    start = -address(block) % alignment
    return block[start : start + size]
