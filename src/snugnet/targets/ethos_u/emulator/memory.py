"""The regions that a stream addresses. Every access is checked against its region."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from snugnet.errors import ModelError
from snugnet.ir import Array

CONSTANTS, SCRATCH, FAST_SCRATCH = range(3)
INTERNAL = 8
"""The NPU's own RAM, which holds tables."""
MOST_CELLS = 1 << 27
_NAMES = {CONSTANTS: "the constants", SCRATCH: "the scratch", FAST_SCRATCH: "the fast scratch", INTERNAL: "its own RAM"}


def noise(size: int) -> Array:
    """Bytes for memory that nothing has written, so that reading it shows. They are the same in every run."""
    return np.random.default_rng(size).bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size]


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > MOST_CELLS:
        raise ModelError(f"it works on {math.prod(shape):,} cells, and the emulator's limit is {MOST_CELLS:,}")


class Memory:
    def __init__(self, regions: Mapping[int, Array]) -> None:
        self._regions = regions

    def view(
        self,
        region: int,
        address: int,
        shape: Sequence[int],
        strides: Sequence[int],
        dtype: DTypeLike = np.uint8,
        writes: bool = False,
    ) -> Array:
        verb = "writes" if writes else "reads"
        if region not in self._regions:
            raise ModelError(f"it {verb} region {region}, which the operator does not have")
        if writes and region == CONSTANTS:
            raise ModelError("it writes to the constants")
        block = self._regions[region]
        reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        start = address + sum(min(reach, 0) for reach in reaches)
        stop = address + sum(max(reach, 0) for reach in reaches) + np.dtype(dtype).itemsize
        if start < 0 or stop > block.size:
            raise ModelError(f"it {verb} bytes {start:,} to {stop:,}, outside the {block.size:,} of {_NAMES[region]}")
        check_size(shape)
        return np.ndarray(tuple(shape), dtype, block, address, tuple(strides))

    def read(self, region: int, address: int, count: int, dtype: DTypeLike = np.uint8) -> Array:
        return self.view(region, address, [count], [np.dtype(dtype).itemsize], dtype)
