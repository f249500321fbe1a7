"""The window of a convolution or a pool, and the input that it slides over."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from snugnet.errors import ModelError
from snugnet.ir import Array
from snugnet.targets.ethos_u.emulator.feature_maps import FeatureMap
from snugnet.targets.ethos_u.emulator.memory import check_size
from snugnet.targets.ethos_u.emulator.registers import Registers
from snugnet.targets.ethos_u.emulator.state import State

Pair = tuple[int, int]
_REPEAT = 1
_MOST_READS = 1 << 32


@dataclass(frozen=True)
class Footprint:
    """Pairs are for the height and the width. `spans` include the dilation."""

    spans: Pair
    strides: Pair
    dilations: Pair
    pads: tuple[Pair, Pair]

    @classmethod
    def of(cls, registers: Registers) -> Footprint:
        def bit(position: int) -> int:
            return registers.field("kernel_stride", position)

        return cls(
            (registers.size("kernel_height"), registers.size("kernel_width")),
            (1 + bit(1) + 2 * bit(9), 1 + bit(0) + 2 * bit(6)),
            (1 + bit(4), 1 + bit(3)),
            ((registers["pad_top"], registers["pad_bottom"]), (registers["pad_left"], registers["pad_right"])),
        )

    @property
    def taps(self) -> Pair:
        return -(-self.spans[0] // self.dilations[0]), -(-self.spans[1] // self.dilations[1])

    @property
    def is_padded(self) -> bool:
        return any(map(any, self.pads))

    def _reach(self, state: State) -> list[int]:
        """The rows and columns that the windows cover, with the padding."""
        counts = state.output_shape[:2]
        return [(n - 1) * stride + span for n, stride, span in zip(counts, self.strides, self.spans, strict=True)]

    def input(self, state: State, depth: int) -> Array:
        """Upscaled but not padded. No register has its height or width."""
        height, width = (max(0, size - sum(pads)) for size, pads in zip(self._reach(state), self.pads, strict=True))
        if not (upscale := state.registers.field("ifm_upscale", 0, 2)):
            return FeatureMap(state, "ifm").read((height, width, depth))
        cells = FeatureMap(state, "ifm").read((-(-height // 2), -(-width // 2), depth)).repeat(2, 0).repeat(2, 1)
        if upscale != _REPEAT:
            cells[1::2], cells[:, 1::2] = 0, 0
        return cells[:height, :width]

    def windows(self, state: State, cells: Array, fill: int = 0) -> Array:
        """A view of the `input` by output row, output column, channel, tap row and tap column."""
        if (reads := math.prod((*state.output_shape[:2], cells.shape[2], *self.taps))) > _MOST_READS:
            raise ModelError(f"its windows have {reads:,} cells, and the emulator's limit is {_MOST_READS:,}")
        if self.is_padded:
            check_size(shape := (*self._reach(state), cells.shape[2]))
            (top, _), (left, _) = self.pads
            padded = np.full(shape, fill, cells.dtype)
            padded[top : top + cells.shape[0], left : left + cells.shape[1]] = cells
            cells = padded
        (down, across), (rows, columns) = self.strides, self.dilations
        return sliding_window_view(cells, self.spans, (0, 1))[::down, ::across, :, ::rows, ::columns]
