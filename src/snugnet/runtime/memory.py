"""Aligned blocks of bytes."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Sequence

import numpy as np

from snugnet.errors import UnsupportedError
from snugnet.ir import Array
from snugnet.plan.arena import ALIGNMENT
from snugnet.plan.steps import Blob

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


def gather(blobs: Sequence[Blob]) -> tuple[Array, dict[Blob, int]]:
    """One block with all the blobs in order, and their offsets. Each blob then refers to its copy."""
    offsets, size = {}, 0
    for blob in blobs:
        offsets[blob] = size
        size += blob.data.size + -blob.data.size % ALIGNMENT
    block = allocate(size)
    for blob, offset in offsets.items():
        copy = block[offset : offset + blob.data.size]
        copy[...], blob.data = blob.data, copy
    return block, offsets
